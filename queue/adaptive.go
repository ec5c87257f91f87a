package queue

import "github.com/batch/batch/queue/internal/scheduler"

// WithAdaptiveLimit returns a view whose calls teach the queue or key its limit.
// overloaded says whether an error means "too much at once", as a 429, a 503 or a
// timeout does. It is asked only about errors that are not nil, on the goroutine of
// the call. With a nil overloaded, the calls of the view teach nothing.
//
// From the first such call on, the limit that was given, or that [Queue.SetLimit]
// sets, is a ceiling, and [Queue.Stats] shows the limit in force. Calls through other
// views obey it, but their outcomes teach it nothing. A key forgets it after about a
// minute without calls.
//
// The limit starts at one call, so a call that waits for another of the same queue
// deadlocks at once. It rises while calls succeed and others wait. It falls on
// overloads, and when calls get slower as it rises. At one call it can slow down
// further, by gaps of up to a second. Other errors, panics, and errors of a call whose
// context has ended teach it nothing. The weight of the first call sets its scale, and
// it steers well only if the others are of a similar size. How it steers may change
// between releases.
//
// It finds the limit by sometimes passing it. So some calls are refused: a few in a
// hundred in a long run, and up to a third in a short one or against a quota. They must
// be retried, with [Queue.WithRetry]. It knows only what its own process sees.
//
// A fixed limit is better if you know the number, if a run is over within a few dozen
// round trips, or if a refusal is costly or gets you banned. For a published rate or
// quota, use [Queue.WithSpacing] or [batch.WithRateLimit].
func (q *Queue) WithAdaptiveLimit(overloaded func(error) bool) *Queue {
	return q.withExtras(func(e *scheduler.Extras) { e.Overloaded = overloaded })
}
