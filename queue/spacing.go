package queue

import "time"

// WithSpacing returns a view whose calls each open a gap of d when they start.
// During it nothing else starts in that queue or key, except through [Queue.DoNow].
// A d of 0 or less turns this off.
//
// Unlike a rate limiter that is waited for inside the slot, a gap holds no slot,
// the calls behind it follow priorities and pauses, and a dropped call uses no
// turn. d may differ from call to call: for a rate in tokens, it is the call's
// tokens times the time per token. [Queue.Wait] does not wait for the last gap,
// but the next call does, even on a key that has been idle.
//
// Each gap takes a timer, and time that goes unused is not saved up. For bursts,
// or for gaps under a few milliseconds, use [batch.WithRateLimit].
func (q *Queue) WithSpacing(d time.Duration) *Queue {
	view := *q
	view.spacing = d
	return &view
}

// startGapTimers sets the timers that end the gaps of a call. A gap is a pause. It opens
// when the call gets its slots, but is timed from here, just before the call
// begins, so that a delay in between does not bring two calls closer together.
func (q *Queue) startGapTimers() {
	for view := q; view != nil; view = view.parent {
		if view.spacing > 0 {
			time.AfterFunc(view.spacing, view.resume)
		}
	}
}
