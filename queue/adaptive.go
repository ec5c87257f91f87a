package queue

import (
	"context"
	"time"

	control "github.com/batch/batch/internal/adaptive"
	"github.com/batch/batch/internal/fault"
)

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
// be retried outside the slot: put [batch.WithRetry] around [Wrap], or have a task submit
// itself again and return the error. It knows only what its own process sees.
//
// A fixed limit is better if you know the number, if a run is over within a few dozen
// round trips, or if a refusal is costly or gets you banned. For a published rate or
// quota, use [Queue.WithSpacing] or [batch.WithRateLimit].
func (q *Queue) WithAdaptiveLimit(overloaded func(error) bool) *Queue {
	view := *q
	view.overloaded = overloaded
	return &view
}

const (
	forgetAfter    = time.Minute
	weightMemory   = 50 // calls over which the usual weight is averaged
	maxWeightRatio = 4  // to the usual weight, at most, of what one call adds to that average
)

// An adaptive connects a lane to its controller. The controller counts calls and the
// lane counts slots, so the usual weight of a call converts between them.
//
// The scheduler's lock guards it.
type adaptive struct {
	control.Controller
	ceiling     int
	usualWeight float64
	turnedAway  bool // since the last outcome, a call that the limit had no room for was refused

	// These are for keys.
	idleSince time.Time   // zero while the key has calls
	forget    *time.Timer // nil until the key is first idle
}

// A probe is the start of a call, as one adaptive lane saw it.
type probe struct {
	view  *Queue
	lane  *lane
	load  float64
	began time.Time
}

// startProbes notes the start of a call through q, at each level that adapts.
func (q *Queue) startProbes(l *lane) (probes []probe) {
	for view := q; view != nil; view, l = view.parent, l.parent {
		if view.overloaded != nil {
			q.s.mu.Lock()
			others := float64(l.running.value()-q.weight) / l.adaptive.usualWeight
			q.s.mu.Unlock()
			probes = append(probes, probe{view, l, 1 + others, time.Now()})
		}
	}
	return probes
}

// finishProbes passes on the outcome of a call. The call still holds its slots, so
// that none is handed on under a limit that is about to fall.
func (q *Queue) finishProbes(ctx context.Context, probes []probe, err error) {
	for _, p := range probes {
		o := control.Outcome{Load: p.load, Took: time.Since(p.began), Overloaded: err != nil}
		if err != nil {
			fault.WaitIfOverdue(ctx)
			if ctx.Err() != nil || fault.OwnPanic(ctx, err) != nil || !p.view.overloaded(err) {
				continue
			}
		}
		q.s.mu.Lock()
		if gap := p.lane.learn(o, q.weight); gap > 0 {
			p.lane.pauses++
			time.AfterFunc(gap, p.view.resume)
		}
		q.s.refresh(p.lane)
		q.s.unlock()
	}
}

// The methods below need the scheduler's lock held.

func (l *lane) startAdapting(weight int) {
	l.adaptive = &adaptive{Controller: control.New(), usualWeight: float64(weight)}
	l.setLimit(l.limit)
}

// setLimit sets the limit of l or, if l adapts, its ceiling.
func (l *lane) setLimit(limit int) {
	l.limit = limit
	if a := l.adaptive; a != nil {
		a.ceiling = limit
		if slots := max(a.Limit(), 1) * a.usualWeight; slots < float64(limit) {
			l.limit = int(slots)
		} else {
			// Half a slot more, so that rounding cannot leave the limit just short of its ceiling.
			a.CapAt((float64(limit) + 0.5) / a.usualWeight)
		}
	}
}

// learn moves the limit of l, and returns the gap to leave before the next start.
func (l *lane) learn(o control.Outcome, weight int) (gap time.Duration) {
	a := l.adaptive
	head := l.line.head()
	o.OthersWait = a.turnedAway || head != nil && head.call.view.weight > l.freeSlots()
	a.turnedAway = false
	a.Observe(o)
	// The limit in slots rises with the usual weight. One huge call must not move that
	// far, and an overload must not raise it at all.
	counted := min(float64(weight), maxWeightRatio*a.usualWeight)
	if !o.Overloaded || counted < a.usualWeight {
		a.usualWeight += (counted - a.usualWeight) / weightMemory
	}
	l.setLimit(a.ceiling)
	return a.Gap()
}

// noteRefusal lets a call that found the line full count as one that waits, from l
// upward. Otherwise a limit with no line at all would never rise.
func (l *lane) noteRefusal(weight int) {
	for ; l != nil; l = l.parent {
		if a := l.adaptive; a != nil && weight <= a.ceiling && weight > l.freeSlots() {
			a.turnedAway = true
		}
	}
}

// forgetWhenIdle keeps a timer running while the key of l has no calls.
func (s *scheduler) forgetWhenIdle(l *lane) {
	switch a := l.adaptive; {
	case !l.isIdle():
		a.idleSince = time.Time{}
	case a.forget == nil:
		a.idleSince, a.forget = time.Now(), time.AfterFunc(forgetAfter, func() {
			s.mu.Lock()
			defer s.unlock()
			// The key may have had calls since this timer was set.
			if l.adaptive == a && !a.idleSince.IsZero() && time.Since(a.idleSince) >= forgetAfter {
				l.adaptive, l.limit = nil, a.ceiling
				s.refresh(l)
			}
		})
	case a.idleSince.IsZero():
		a.idleSince = time.Now()
		a.forget.Reset(forgetAfter)
	}
}
