// Package queue shares one concurrency limit among many callers.
//
// [batch.Map] bounds one run over a slice. A [Queue] bounds everything that goes
// through it, from any goroutine and at any time. There are three ways in:
//
//   - [Queue.Do] and [Wrap] wait for a slot and run a function on the caller's goroutine.
//   - [Submit] returns at once, with a [Task] that runs in the background.
//   - A [Group] runs items that are found on the way, and gives each outcome to one loop.
//
// To see why a queue is not moving, print its [Queue.Snapshot].
//
// # The line
//
// A call that finds no free slot waits in line. Higher priorities start first,
// and equals in the order they arrived.
//
// A call whose context is done when it arrives, or ends before it starts, is
// dropped at once: it never runs, and its error matches [ErrDropped] and the
// context's Err and cause.
//
// # Views
//
// Each With method returns a view: the same queue, with one setting for the calls
// that are made through it. Views are cheap enough to make for each call. They
// combine in any order, and of two of a kind the later wins.
//
// # Keys
//
// [PerKey] gives views too, each with a limit of its own under that of the queue:
//
//	q := queue.New(64)                 // 64 requests in all
//	host := queue.PerKey[string](q, 4) // at most 4 to one host
//
//	queue.Submit(ctx, host(u.Host).WithSpacing(time.Second), fetch)
//
// A call takes a slot of its key and one of the queue at once. While it waits it
// holds neither, so a busy key blocks no other. Within a key the order of the line
// holds. Keys take turns: each stands in line once, at the priority of its best call,
// and goes to the back only when it starts a waiting call of that priority.
//
// A key inherits the priority, the weight and the retry policy of the view that
// PerKey was given. The cap, the spacing and the adaptive limit concern the level on
// whose view they were set. Here 1,000 calls may wait in all, and 10 for k:
//
//	tenant := queue.PerKey[string](q.WithMaxWaiting(1000), 2)
//	err := tenant(k).WithMaxWaiting(10).Do(ctx, serve)
//
// On a key's view, SetLimit, Pause, Wait, Stats and Snapshot concern that key and the
// keys under it. Only the totals in [Stats] are those of the whole queue.
//
// All views for equal keys are the same key. It takes memory only while it has calls,
// a pause, a gap or a limit of its own, so there is nothing to delete. To nest keys,
// give PerKey the view of one. Keys that do not equal themselves, such as NaN, count as
// one. One that cannot be hashed, such as a slice in an interface, panics in its caller.
//
// # Retries, timeouts and rate limits
//
// Leave retries and even pacing to the queue, where they hold no slot and obey a
// [Queue.Pause]. Put the timeout inside the slot, or it counts the wait in line:
//
//	queue.Wrap(q.WithRetry(policy).WithSpacing(gap), batch.Wrap(fn, batch.WithTimeout(d)))
//
// Do not wait for a rate limiter inside a slot of the queue that you pause: the calls
// that are waiting for it would go out during the pause. For a budget with bursts, let the
// calls ask the limiter one at a time through a queue of 1, and pause that for a Retry-After:
//
//	turn := queue.New(1)
//	paced := batch.WithRateLimit(func(ctx context.Context) error { return turn.Do(ctx, limiter.Wait) })
//
// In a backoff of [Queue.WithRetry], a call counts as waiting. It keeps its place under
// the limit of its own queue or key, and gives back its slots above that. So a key of
// limit 1 stays in order, a host that is down sees only as many items as its limit, and
// other keys go on. Then the call returns to the line of that queue or key, where only a
// higher priority goes before it. Each attempt obeys pauses and gaps, and no cap refuses it.
//
// # The adaptive limit
//
// The limit of [Queue.WithAdaptiveLimit] starts at one call more than are running, and
// rises while calls succeed and others wait. It falls when overloads or latency rise
// with it, and when most calls are overloads. Trouble that is the same at any load, such
// as refusals by chance or calls of unlike lengths, does not hold it down. If no call ends
// for long, it lets one more in. It can also leave gaps between starts: to go slower than
// a limit of 1, and for a back end that refuses calls which come close together. How it
// steers may change between releases.
//
// Other errors, panics and calls through other views teach it nothing, though those
// calls keep to the limit. A backoff counts against the ceiling alone. A key forgets its
// limit after about a minute without calls.
//
// Where something else is better:
//
//   - You know the number, or refusals are costly or get you banned. It finds the limit by
//     passing it, so some calls in a hundred are refused, and far more under a quota or when
//     several processes share the back end. Use a fixed limit, [Queue.WithSpacing] or
//     [batch.WithRateLimit].
//   - The job is a few dozen round trips long, many of which go by while it rises. Use a
//     fixed limit, or keep the queue from one job to the next.
//   - The back end allows less than a call a second, or sends a long Retry-After. The gaps
//     stop at a second, so use [Queue.Pause].
//   - A deadline covers the wait in line. An error of a call whose own context has ended
//     teaches nothing, so such a timeout hides the overload. Put it inside the slot.
//
// # Deadlock
//
// A call that holds a slot and waits for another of the same queue, in [Queue.Do],
// [Task.Wait], [Queue.Wait] or a loop over a [Group], can block until its context ends,
// because every slot may be held by such a call. Keys do not help, as they share
// the slots of their queue. There are three ways out:
//
//	leaf := queue.Wrap(q, fetch) // wrap only the innermost call, not its callers
//	queue.Submit(ctx, q, next)   // add work, and do not wait for it
//	q.DoNow(ctx, urgent)         // go over the limit
package queue
