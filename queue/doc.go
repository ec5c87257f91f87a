// Package queue shares one concurrency limit among many callers.
//
// [batch.Map] bounds one run over a slice. A [Queue] bounds everything that goes
// through it, from any goroutine and at any time. There are four ways in:
//
//   - [Queue.Do] and [Wrap] run a function on the caller's goroutine.
//   - [Queue.Acquire] is a semaphore: you say when the call ends.
//   - [Submit] returns at once, with a [Task] that runs in the background.
//   - A [Group] runs items that are found on the way, and gives each outcome to one loop.
//
// To see why a queue is not moving, print its [Queue.Snapshot]. The examples are in
// the package's example*_test.go files.
//
// # Terms
//
// A slot is the room for one call. A queue has as many slots as its limit.
//
// The line is where calls wait for a slot. Higher priorities start first, and equal ones in
// the order they arrived. A call whose context ends before it starts is dropped at once: it
// never runs, and its error matches [ErrDropped] and the context's error.
//
// A view is the same queue with other settings, for the calls that are made through the view.
// Each With method returns one, and leaves its receiver unchanged. Views are cheap enough to
// make for each call. They combine in any order, and of two settings of a kind the later wins.
//
// A key, such as a host or a customer, has a limit of its own under the queue's limit.
// [PerKey] gives a view for each key:
//
//	q := queue.New(64)                 // 64 requests in all
//	host := queue.PerKey[string](q, 4) // at most 4 to one host
//
//	queue.Submit(ctx, host(u.Host).WithSpacing(time.Second), fetch)
//
// # Retries, timeouts and rate limits
//
// Leave retries and even pacing to the queue, where they obey a [Queue.Pause] and hold up no
// other key. Put a timeout or a grace period inside the slot, so that it does not count the
// wait in line:
//
//	queue.Wrap(q.WithRetry(policy).WithSpacing(gap), batch.Wrap(fn, batch.WithTimeout(d)))
//
// A pause does not stop calls that already have a slot and wait for a rate limiter.
// So let the calls ask the limiter one at a time through a queue of 1, and pause that
// queue for a Retry-After:
//
//	turn := queue.New(1)
//	paced := batch.WithRateLimit(func(ctx context.Context) error { return turn.Do(ctx, limiter.Wait) })
//
// # Deadlock
//
// A call that holds a slot must not wait for another call of the same queue, whether in Do,
// Acquire, a Wait or a loop over a Group. Once every slot is held by such a call, all of
// them block until their contexts end. Keys do not help, as they share the slots of their
// queue. There are three ways out:
//
//	leaf := queue.Wrap(q, fetch) // wrap only the innermost call, not its callers
//	queue.Submit(ctx, q, next)   // add work, and do not wait for it
//	q.DoNow(ctx, urgent)         // go over the limit
package queue
