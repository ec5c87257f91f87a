package queue_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// Eight reports at once, and two for one tenant, so a busy one holds up no other.
func ExamplePerKey() {
	ctx := context.Background()
	q := queue.New(8)
	tenant := queue.PerKey[string](q, 2) // once, not for each request
	finish := make(chan struct{})
	for _, name := range []string{"big", "big", "big", "big", "small"} {
		queue.Submit(ctx, tenant(name), func(context.Context) (struct{}, error) { return <-finish, nil })
	}
	fmt.Println(q.Snapshot())
	close(finish)
	// Output:
	// queue: limit 8, running 3, waiting 2
	//   key "big": limit 2, running 2, waiting 2
	//   key "small": limit 2, running 1
}

// At a limit of 1, the events of each customer are handled in the order in which
// they were submitted, and different customers side by side.
func ExamplePerKey_inOrder() {
	type event struct{ customer, what string }
	events := []event{{"c1", "ordered"}, {"c2", "ordered"}, {"c1", "paid"}, {"c2", "cancelled"}, {"c1", "shipped"}}
	history := map[string]*[]string{"c1": {}, "c2": {}}

	ctx := context.Background()
	q := queue.New(8)
	customer := queue.PerKey[string](q, 1)
	for _, e := range events {
		queue.Submit(ctx, customer(e.customer), func(context.Context) (struct{}, error) {
			*history[e.customer] = append(*history[e.customer], e.what) // needs no lock
			return struct{}{}, nil
		})
	}
	err := q.Wait(ctx)
	fmt.Println(*history["c1"], *history["c2"], err)
	// Output: [ordered paid shipped] [ordered cancelled] <nil>
}

// A call that is retried keeps its place in its key, so the events of a customer stay
// in order, and other customers go on meanwhile.
func ExampleQueue_WithRetry() {
	ctx := context.Background()
	q := queue.New(8).WithRetry(batch.Backoff(5, time.Millisecond, time.Second))
	customer := queue.PerKey[string](q, 1)
	attempts := 0
	for _, event := range []string{"ordered", "paid", "shipped"} {
		queue.Submit(ctx, customer("c1"), func(context.Context) (struct{}, error) {
			fmt.Println("sending", event)
			if attempts++; attempts == 2 {
				return struct{}{}, errors.New("503")
			}
			return struct{}{}, nil
		})
	}
	q.Wait(ctx)
	// Output:
	// sending ordered
	// sending paid
	// sending paid
	// sending shipped
}

// A budget of bytes: the images that are being decoded take 100 MB at most.
func ExampleQueue_WithWeight() {
	const mb = 1 << 20
	ctx := context.Background()
	memory := queue.New(100 * mb)
	finish := make(chan struct{})
	for _, size := range []int{60 * mb, 30 * mb, 50 * mb, 5 * mb} {
		queue.Submit(ctx, memory.WithWeight(size), func(context.Context) (struct{}, error) {
			return <-finish, nil // stands for decoding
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

// A server that says "try later" rather than let requests pile up.
func ExampleQueue_WithMaxWaiting() {
	q := queue.New(1).WithMaxWaiting(2)
	handler := func(w http.ResponseWriter, r *http.Request) {
		err := q.Do(r.Context(), func(context.Context) error {
			_, err := fmt.Fprint(w, "report")
			return err
		})
		if errors.Is(err, queue.ErrDropped) { // the line was full, or the request ran out of time in it
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}

	resume := q.Pause() // so that a line forms
	statuses := make(chan int)
	for range 3 {
		go func() {
			w := httptest.NewRecorder()
			handler(w, httptest.NewRequest("GET", "/report", nil))
			statuses <- w.Code
		}()
	}
	fmt.Println(<-statuses)
	resume()
	fmt.Println(<-statuses, <-statuses)

	late, cancel := context.WithTimeout(context.Background(), 0)
	defer cancel()
	w := httptest.NewRecorder()
	handler(w, httptest.NewRequestWithContext(late, "GET", "/report", nil))
	fmt.Println(w.Code)
	// Output:
	// 503
	// 200 200
	// 503
}

// A gateway drops messages that come too close together, and a long one keeps it busy
// for longer. Spacing suits that, since it never lets a burst through. For a budget of
// requests or tokens a minute, use rate limiters, which save up unused time: see the
// examples of batch.WithRateLimit.
func ExampleQueue_WithSpacing() {
	const perByte = 2 * time.Millisecond
	q := queue.New(8)
	send := func(ctx context.Context, message string) error {
		return q.WithSpacing(time.Duration(len(message))*perByte).Do(ctx, func(context.Context) error {
			return nil // stands for the request
		})
	}

	start := time.Now()
	err := batch.ForEach(context.Background(), 8, []string{"door: open", "door: shut", "light: off"}, send)
	fmt.Println("two gaps of 20 ms:", time.Since(start) >= 40*time.Millisecond, err)
	// Output: two gaps of 20 ms: true <nil>
}

// The API does not say how many calls it takes at once. The timeout is inside the
// slot, so that the queue sees it. Some calls will be refused, so it retries.
func ExampleQueue_WithAdaptiveLimit() {
	errBusy := errors.New("503")
	slots := make(chan struct{}, 6)
	api := func(_ context.Context, id int) (int, error) {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
			time.Sleep(2 * time.Millisecond)
			return id, nil
		default:
			return 0, errBusy
		}
	}

	q := queue.New(200).WithAdaptiveLimit(func(err error) bool {
		return errors.Is(err, errBusy) || errors.Is(err, context.DeadlineExceeded)
	})
	retry := batch.Backoff(50, time.Millisecond, 10*time.Millisecond)
	client := queue.Wrap(q.WithRetry(retry), batch.Wrap(api, batch.WithTimeout(time.Minute)))
	results, err := batch.Map(context.Background(), 200, batch.Range(300), client) // as many callers as the ceiling
	fmt.Println(len(results), err)
	fmt.Println("far below the ceiling:", q.Stats().Limit < 50)
	// Output:
	// 300 <nil>
	// far below the ceiling: true
}
