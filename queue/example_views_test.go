package queue_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A polite crawler: 16 requests in all, 2 to one host, and a delay between the
// requests to a host.
func ExamplePerKey() {
	links := map[string][]string{ // stands for the web
		"a.test/":  {"a.test/1", "a.test/2", "b.test/"},
		"a.test/1": {"a.test/"},
		"b.test/":  {"b.test/1", "a.test/2"},
	}
	const delay = 10 * time.Millisecond
	start := time.Now()

	q := queue.New(16)
	perHost := queue.PerKey[string](q, 2)
	var seen sync.Map
	var visit func(ctx context.Context, page string)
	visit = func(ctx context.Context, page string) {
		if _, known := seen.LoadOrStore(page, nil); known {
			return
		}
		host, _, _ := strings.Cut(page, "/")
		queue.Submit(ctx, perHost(host).WithSpacing(delay), func(ctx context.Context) (struct{}, error) {
			for _, link := range links[page] {
				visit(ctx, link)
			}
			return struct{}{}, nil
		})
	}
	ctx := context.Background()
	visit(ctx, "a.test/")
	err := q.Wait(ctx)

	var pages []string
	for page := range seen.Range {
		pages = append(pages, page.(string))
	}
	slices.Sort(pages)
	fmt.Println(pages, err)
	fmt.Println("a.test had its two delays:", time.Since(start) >= 2*delay)
	// Output:
	// [a.test/ a.test/1 a.test/2 b.test/ b.test/1] <nil>
	// a.test had its two delays: true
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
		if errors.Is(err, queue.ErrFull) {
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
	// Output:
	// 503
	// 200 200
}

// An API allows so many requests and so many tokens a minute. Each call opens the
// longer of the two gaps that it costs.
func ExampleQueue_WithSpacing() {
	const perRequest, perToken = time.Minute / 12_000, time.Minute / 6_000_000
	q := queue.New(8)
	complete := func(ctx context.Context, tokens int) error {
		return q.WithSpacing(max(perRequest, time.Duration(tokens)*perToken)).Do(ctx, func(context.Context) error {
			return nil // stands for the request
		})
	}

	start := time.Now()
	err := batch.ForEach(context.Background(), 8, []int{2000, 2000, 2000}, complete)
	fmt.Println("two gaps of 20 ms:", time.Since(start) >= 40*time.Millisecond, err)
	// Output: two gaps of 20 ms: true <nil>
}

// The API does not say how many calls it takes at once. The timeout is inside the
// slot, so that the queue sees it, and the retry is outside.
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
	client := queue.Wrap(q, batch.Wrap(api, batch.WithTimeout(time.Minute)))
	retry := batch.WithRetry(batch.Backoff(50, time.Millisecond, 10*time.Millisecond))
	results, err := batch.Map(context.Background(), 200, batch.Range(300), client, retry) // as many callers as the ceiling
	fmt.Println(len(results), err)
	fmt.Println("far below the ceiling:", q.Stats().Limit < 50)
	// Output:
	// 300 <nil>
	// far below the ceiling: true
}

// A task that is refused submits itself again, and returns the error so that the
// queue learns from it. Its backoff is a pause of the key, which takes no goroutine.
func ExampleQueue_WithAdaptiveLimit_tasks() {
	errBusy := errors.New("429")
	busy := func(err error) bool { return errors.Is(err, errBusy) }
	download := func(url string, try int) error {
		if try < 3 {
			return errBusy
		}
		fmt.Println("got", url, "on try", try)
		return nil
	}

	ctx := context.Background()
	q := queue.New(64)
	perHost := queue.PerKey[string](q, 16)
	backoff := batch.Backoff(10, 10*time.Millisecond, time.Minute)
	var fetch func(host, path string, try int)
	fetch = func(host, path string, try int) {
		key := perHost(host).WithAdaptiveLimit(busy)
		queue.Submit(ctx, key, func(context.Context) (struct{}, error) {
			err := download(host+path, try)
			if wait, retry := backoff(try, err); busy(err) && retry {
				time.AfterFunc(wait, key.Pause())
				fetch(host, path, try+1)
			} else if err != nil {
				fmt.Println("gave up:", err) // nobody waits for this task
			}
			return struct{}{}, err
		})
	}
	fetch("a.test", "/news", 1)
	fmt.Println(q.Wait(ctx))
	// Output:
	// got a.test/news on try 3
	// <nil>
}
