package queue

import "github.com/batch/batch/queue/internal/scheduler"

// WithAdaptiveLimit returns a view whose calls teach the queue or key its limit. Use it
// when you do not know how much a back end can take. overloaded says whether an error
// means "too much at once", as a 429, a 503 or a timeout does. It is asked only about
// errors that are not nil, on the goroutine of the call; nil turns the setting off.
//
// From the first such call on, the limit that was given, or that [Queue.SetLimit]
// sets, is a ceiling, and [Queue.Stats] shows the limit in force.
//
// It finds the limit by sometimes passing it, so it needs [Queue.WithRetry]. The
// package comment says how it steers, and when a fixed limit is better.
func (q *Queue) WithAdaptiveLimit(overloaded func(error) bool) *Queue {
	return q.withExtras(func(e *scheduler.Extras) { e.Overloaded = overloaded })
}
