package queue

import "github.com/batch/batch/queue/internal/scheduler"

// WithAdaptiveLimit returns a view whose calls teach the queue or key its limit. The limit
// starts low and rises while calls succeed. It falls when overloads or latency rise with
// the load. The limit that was given, or that [Queue.SetLimit] sets, becomes a ceiling, and
// [Queue.Stats] shows the limit in force. A key forgets it after a minute without calls.
//
// overloaded says whether an error means "too much at once", as a 429, a 503 or a timeout
// does; nil turns the setting off. An error after the call's own context has ended teaches
// nothing, so put timeouts inside the slot.
//
// It finds the limit by sometimes passing it, so it needs [Queue.WithRetry]. Twelve attempts,
// as in batch.Backoff(12, 200*time.Millisecond, time.Minute), outlast a quota of a minute.
//
// After an outage or a hang, the limit stays lower for a while. Refusals that come by
// chance cost it some speed, and if they are over a third of the calls it may fall very low.
// It knows only what its own process sees. How it steers may change between releases.
//
// A fixed limit is better if you know the number, if refusals are costly or get you
// banned, or if the job is only a few dozen round trips long.
func (q *Queue) WithAdaptiveLimit(overloaded func(error) bool) *Queue {
	return q.withExtras(func(e *scheduler.Extras) { e.Overloaded = overloaded })
}
