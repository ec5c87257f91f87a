package queue_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// Several requests, each with a Map of its own, share an API that allows two calls at
// once. Only the innermost call takes a slot, so the nesting cannot deadlock. The
// timeout is inside the slot, and the queue retries.
func ExampleWrap() {
	var inFlight, calls atomic.Int64
	shout := func(_ context.Context, word string) (string, error) { // stands for the API
		defer inFlight.Add(-1)
		if inFlight.Add(1) > 2 {
			panic("banned for too many calls at once")
		}
		if calls.Add(1) == 1 {
			return "", errors.New("503")
		}
		return strings.ToUpper(word), nil
	}

	q := queue.New(2).WithRetry(batch.Backoff(3, time.Millisecond, time.Second))
	client := queue.Wrap(q, batch.Wrap(shout, batch.WithTimeout(time.Minute)))

	handle := func(ctx context.Context, request string) ([]string, error) {
		return batch.Map(ctx, 4, strings.Fields(request), client)
	}
	fmt.Println(batch.Map(context.Background(), 3, []string{"a b c", "d e", "f g h i"}, handle))
	// Output: [[A B C] [D E] [F G H I]] <nil>
}

// Start some work now, see how it is doing, and pick up its result later.
func ExampleSubmit() {
	ctx := context.Background() // must outlive the task
	finish := make(chan struct{})
	export := queue.Submit(ctx, queue.New(2), func(context.Context) (string, error) {
		<-finish // stands for a long export
		return "sales.csv", nil
	})

	select {
	case <-export.Done():
		fmt.Println("over")
	default:
		fmt.Println("in progress")
	}

	close(finish)
	fmt.Println(export.Wait(ctx))
	// Output:
	// in progress
	// sales.csv <nil>
}

// A call that holds the only slot finds that it needs a new token.
func ExampleQueue_DoNow() {
	q := queue.New(1)
	refreshToken := func(context.Context) error {
		fmt.Println(q.Stats().Running, "running at a limit of", q.Stats().Limit)
		return nil
	}
	fmt.Println(q.Do(context.Background(), func(ctx context.Context) error {
		return q.DoNow(ctx, refreshToken) // Do would wait for ever
	}))
	// Output:
	// 2 running at a limit of 1
	// <nil>
}

// An urgent call jumps the line, and so does a page that the reader scrolls to.
func ExampleQueue_WithPriority() {
	render := func(name string) func(context.Context) (string, error) {
		return func(context.Context) (string, error) {
			fmt.Println("rendering", name)
			return name + ".png", nil
		}
	}
	ctx := context.Background()
	q := queue.New(1)
	resume := q.Pause() // so that a line forms

	first := queue.Submit(ctx, q, render("page-1"))
	second := queue.Submit(ctx, q, render("page-2"))
	cover := queue.Submit(ctx, q.WithPriority(2), render("cover"))
	second.SetPriority(1)

	resume()
	for _, task := range []*queue.Task[string]{first, second, cover} {
		if _, err := task.Wait(ctx); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// rendering cover
	// rendering page-2
	// rendering page-1
}

// Eight reports at once, and two for one tenant, so a busy one holds up no other.
func ExamplePerKey() {
	ctx := context.Background()
	q := queue.New(8)
	tenant := queue.PerKey[string](q, 2) // once, not for each request
	tenant("premium").SetLimit(4)

	finish := make(chan struct{})
	for _, name := range []string{"busy", "busy", "busy", "busy", "premium", "premium", "premium", "quiet"} {
		queue.Submit(ctx, tenant(name), func(context.Context) (struct{}, error) {
			return <-finish, nil // stands for a report, which logs its own error
		})
	}
	fmt.Println(q.Snapshot())
	close(finish)
	fmt.Println(q.Wait(ctx))
	// Output:
	// queue: limit 8, running 6, waiting 2
	//   key "busy": limit 2, running 2, waiting 2
	//   key "premium": limit 4, running 3
	//   key "quiet": limit 2, running 1
	// <nil>
}

// Refresh a feed after each change, but not once for every change in a burst. One
// refresh may run and one may wait. The one that runs may have missed the change, so
// only one that waits is a reason to skip another.
func ExampleQueue_WithMaxWaiting() {
	ctx := context.Background() // not that of a request: a refresh serves later changes too
	q := queue.New(4)
	feed := queue.PerKey[string](q, 1)

	var version atomic.Int64
	began, finish := make(chan struct{}, 2), make(chan struct{})
	refresh := func(context.Context) (struct{}, error) { // logs its own error
		fmt.Println("refreshing to version", version.Load())
		began <- struct{}{}
		return <-finish, nil
	}
	change := func(id string) {
		version.Add(1)
		queue.Submit(ctx, feed(id).WithMaxWaiting(1), refresh)
	}

	change("news")
	<-began
	change("news")
	change("news")
	change("news")
	close(finish)
	fmt.Println(q.Wait(ctx))
	// Output:
	// refreshing to version 1
	// refreshing to version 4
	// <nil>
}

// A budget of bytes: the images that are being decoded take 100 MB at most, unless
// one is larger than that, and runs alone.
func ExampleQueue_WithWeight() {
	const mb = 1 << 20
	ctx := context.Background()
	memory := queue.New(100 * mb)
	finish := make(chan struct{})
	for _, size := range []int{60 * mb, 30 * mb, 50 * mb, 5 * mb} {
		queue.Submit(ctx, memory.WithWeight(size), func(context.Context) (struct{}, error) {
			return <-finish, nil // stands for decoding, which logs its own error
		})
	}

	// The 5 MB image would fit, but waits behind the one of 50 MB.
	stats := memory.Stats()
	fmt.Println(stats.Running/mb, "MB in use,", stats.Waiting, "images waiting")
	close(finish)
	fmt.Println(memory.Wait(ctx))
	// Output:
	// 90 MB in use, 2 images waiting
	// <nil>
}

// The back end does not say how many calls it takes at once. The timeout is inside
// the slot, so that the queue sees it. Some calls will be refused, so it retries, for
// long enough to outlast a quota of a minute.
func ExampleQueue_WithAdaptiveLimit() {
	errBusy := errors.New("503")
	var calls atomic.Int64
	backEnd := func(_ context.Context, n int) (int, error) {
		if calls.Add(1) == 5 {
			return 0, errBusy
		}
		return n * n, nil
	}
	square := func(ctx context.Context, n int) (int, error) {
		result, err := backEnd(ctx, n)
		if err != nil {
			// Not every error tells of the timeout: that of a command is "signal: killed".
			return 0, errors.Join(err, ctx.Err())
		}
		return result, nil
	}
	overloaded := func(err error) bool { return errors.Is(err, errBusy) || errors.Is(err, context.DeadlineExceeded) }

	const ceiling = 200
	q := queue.New(ceiling).WithAdaptiveLimit(overloaded).WithRetry(batch.Backoff(12, 200*time.Millisecond, time.Minute))
	client := queue.Wrap(q, batch.Wrap(square, batch.WithTimeout(time.Minute)))
	fmt.Println(batch.Map(context.Background(), ceiling, batch.Range(8), client))
	// Output: [0 1 4 9 16 25 36 49] <nil>
}

// Three tenants have work waiting, each for another reason. A snapshot shows keys and
// names, so keep a handler that serves one off the public port.
func ExampleQueue_Snapshot() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	quick := func(context.Context) (int, error) { return 0, nil }
	slow := func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, ctx.Err() }

	q := queue.New(64)
	tenant := queue.PerKey[string](q, 1)
	tenant("a").Pause()
	queue.Submit(ctx, tenant("b").WithSpacing(time.Hour), quick).Wait(ctx)
	queue.Submit(ctx, tenant("c").WithName("yearly export"), slow)
	for _, name := range []string{"a", "b", "c"} {
		queue.Submit(ctx, tenant(name), quick)
	}

	times := regexp.MustCompile(`(gap|for) \S+`) // these differ from run to run
	fmt.Println(times.ReplaceAllString(q.Snapshot().String(), "$1 …"))
	// Output:
	// queue: limit 64, running 1, waiting 3
	//   key "a": limit 1, waiting 1, pauses 1
	//   key "b": limit 1, waiting 1, gap …
	//   key "c": limit 1, running 1, waiting 1
	//     call "yearly export": running for …
}

// The events of an order go out one after another, retries included. When "paid" fails
// for good, "shipped" is not sent, and the loop hears of both.
func ExampleGroup_StopOnError() {
	send := func(_ context.Context, event string) (receipt int, _ error) { // stands for a request
		if event == "paid" {
			return 0, errors.New("503")
		}
		return 1, nil
	}
	q := queue.New(8).WithRetry(batch.Backoff(3, time.Millisecond, time.Second))
	order := queue.PerKey[int](q, 1)

	events := queue.NewGroup(context.Background(), send) // a group for each order, so that others go on
	events.StopOnError()
	for _, event := range []string{"ordered", "paid", "shipped"} {
		events.Add(order(1001), event)
	}
	for event := range events.Results() {
		switch {
		case event.Err == nil:
			fmt.Println(event.Item, "was sent")
		case errors.Is(event.Err, batch.ErrNotStarted):
			fmt.Println(event.Item, "was held back")
		default:
			fmt.Println(event.Item, "failed:", event.Err)
		}
	}
	// Output:
	// ordered was sent
	// paid failed: 503
	// shipped was held back
}

// Stop at the first match, and then list what was not searched.
func ExampleGroup_Results() {
	search := func(ctx context.Context, archive string) (found bool, _ error) {
		if archive == "2021.tar" {
			return true, nil
		}
		<-ctx.Done() // stands for a long search
		return false, ctx.Err()
	}
	q := queue.New(2)
	archives := queue.NewGroup(context.Background(), search)
	for _, name := range []string{"2021.tar", "2022.tar", "2023.tar"} {
		archives.Add(q, name)
	}

	for archive := range archives.Results() {
		if archive.Err != nil {
			fmt.Println("cannot search", archive.Item+":", archive.Err)
		} else if archive.Value {
			fmt.Println("found in", archive.Item)
			break // cancels the others, and waits for them
		}
	}
	for archive := range archives.Results() {
		if archive.Err != nil {
			fmt.Println("not searched:", archive.Item)
		}
	}
	// Unordered output:
	// found in 2021.tar
	// not searched: 2022.tar
	// not searched: 2023.tar
}
