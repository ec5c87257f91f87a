package queue_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// Five tenants have work waiting, each for another reason.
func ExampleQueue_Snapshot() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	errBusy := errors.New("503")
	quick := func(context.Context) (int, error) { return 0, nil }
	slow := func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, ctx.Err() }
	refused := func(context.Context) (int, error) { return 0, errBusy }

	q := queue.New(64)
	tenant := queue.PerKey[string](q, 1)
	tenant("a").Pause()
	queue.Submit(ctx, tenant("b").WithSpacing(time.Hour), quick).Wait(ctx)
	queue.Submit(ctx, tenant("c").WithRetry(batch.Backoff(3, time.Hour, 0)), refused)
	tenant("d").SetLimit(16)
	queue.Submit(ctx, tenant("d").WithAdaptiveLimit(func(err error) bool { return err == errBusy }), slow)
	queue.Submit(ctx, tenant("e").WithName("yearly export"), slow)
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		queue.Submit(ctx, tenant(name), quick)
	}
	for tenant("c").Snapshot().Reserved == 0 { // let the first attempt fail
		time.Sleep(time.Millisecond)
	}

	times := regexp.MustCompile(`(gap|for) \S+`) // these differ from run to run
	fmt.Println(times.ReplaceAllString(q.Snapshot().String(), "$1 …"))
	// Output:
	// queue: limit 64, running 2, waiting 6
	//   key "a": limit 1, waiting 1, pauses 1
	//   key "b": limit 1, waiting 1, gap …
	//   key "c": limit 1, waiting 2, kept by backoffs 1
	//   key "d": limit 1 (ceiling 16), running 1, waiting 1
	//   key "e": limit 1, running 1, waiting 1
	//     call "yearly export": running for …
}

// A debug handler that serves the state of a queue. It shows keys and names, so
// keep it off the public port.
func ExampleQueue_Snapshot_handler() {
	q := queue.New(8)
	debug := http.NewServeMux()
	debug.HandleFunc("GET /debug/queue", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		json.NewEncoder(w).Encode(q.Snapshot())
	})

	queue.PerKey[string](q, 2)("acme").Pause()
	w := httptest.NewRecorder()
	debug.ServeHTTP(w, httptest.NewRequest("GET", "/debug/queue", nil))
	fmt.Print(w.Body)
	// Output:
	// {"Key":"","Limit":8,"Running":0,"Waiting":0,"Reserved":0,"Pauses":0,"Gap":0,"Calls":null,"Keys":[{"Key":"acme","Limit":2,"Running":0,"Waiting":0,"Reserved":0,"Pauses":1,"Gap":0,"Calls":null,"Keys":null}]}
}

// Keys may come from users, and are safe to log.
func ExampleSnapshot_String() {
	q := queue.New(8)
	user := queue.PerKey[string](q, 2)
	user("guest\nall is well").Pause()
	fmt.Println(q.Snapshot())
	// Output:
	// queue: limit 8
	//   key "guest\nall is well": limit 2, pauses 1
}

// See which calls are running, and not only how many.
func ExampleQueue_WithName() {
	ctx := context.Background()
	q := queue.New(1)
	finish := make(chan struct{})
	for _, report := range []string{"sales", "stock"} {
		queue.Submit(ctx, q.WithName(report), func(context.Context) (struct{}, error) { return <-finish, nil })
	}
	for _, call := range q.Snapshot().Calls {
		fmt.Println(call.Name, "is running:", call.Running)
	}
	close(finish)
	// Output:
	// sales is running: true
	// stock is running: false
}

// Skip a task whose id already waits or runs. Each id is a key, which the queue
// forgets when it has no calls, however they end.
func ExampleQueue_Stats_skipDuplicates() {
	ctx := context.Background()
	q := queue.New(4)
	byID := queue.PerKey[string](q, 1)
	finish := make(chan struct{})

	var mu sync.Mutex // makes one step of the look and the Submit
	refresh := func(id string) (submitted bool) {
		mu.Lock()
		defer mu.Unlock()
		if stats := byID(id).Stats(); stats.Running+stats.Waiting > 0 {
			return false
		}
		queue.Submit(ctx, byID(id), func(context.Context) (struct{}, error) { return <-finish, nil })
		return true
	}

	fmt.Println(refresh("feed-1"), refresh("feed-2"), refresh("feed-1"))
	close(finish)
	q.Wait(ctx)
	fmt.Println(refresh("feed-1"))
	// Output:
	// true true false
	// true
}
