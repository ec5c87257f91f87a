package queue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// Several requests, each with a Map of its own, share an API that allows two
// calls at once. The timeout is inside the slot, and the retry outside.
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

	client := queue.Wrap(queue.New(2), batch.Wrap(shout, batch.WithTimeout(time.Second)))
	retry := batch.WithRetry(batch.Backoff(3, time.Millisecond, time.Second))

	handle := func(ctx context.Context, request string) ([]string, error) {
		return batch.Map(ctx, 4, strings.Fields(request), client, retry)
	}
	fmt.Println(batch.Map(context.Background(), 3, []string{"a b c", "d e", "f g h i"}, handle))
	// Output: [[A B C] [D E] [F G H I]] <nil>
}

// A crawl finds its work as it goes. Each task submits the next ones, and only
// the caller waits.
func ExampleSubmit() {
	links := map[string][]string{
		"/":     {"/docs", "/blog"},
		"/docs": {"/", "/docs/api"},
		"/blog": {"/docs/api"},
	}

	q := queue.New(2)
	var mu sync.Mutex
	var seen []string
	var visit func(ctx context.Context, page string)
	visit = func(ctx context.Context, page string) {
		mu.Lock()
		defer mu.Unlock()
		if slices.Contains(seen, page) {
			return
		}
		seen = append(seen, page)
		queue.Submit(ctx, q, func(ctx context.Context) (struct{}, error) {
			for _, link := range links[page] { // stands for a download
				visit(ctx, link)
			}
			return struct{}{}, nil
		})
	}

	ctx := context.Background()
	visit(ctx, "/")
	err := q.Wait(ctx)
	slices.Sort(seen)
	fmt.Println(seen, err)
	// Output: [/ /blog /docs /docs/api] <nil>
}

func render(name string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) {
		fmt.Println("rendering", name)
		return name + ".png", nil
	}
}

// An urgent call jumps the line.
func ExampleQueue_WithPriority() {
	ctx := context.Background()
	q := queue.New(1)
	resume := q.Pause() // so that a line forms

	queue.Submit(ctx, q, render("archive"))
	queue.Submit(ctx, q, render("thumbnail"))
	queue.Submit(ctx, q.WithPriority(1), render("preview"))

	resume()
	fmt.Println(q.Wait(ctx))
	// Output:
	// rendering preview
	// rendering archive
	// rendering thumbnail
	// <nil>
}

// The reader scrolls to a page that is still waiting to be rendered.
func ExampleTask_SetPriority() {
	ctx := context.Background()
	q := queue.New(1)
	resume := q.Pause() // so that a line forms

	first := queue.Submit(ctx, q, render("page-1"))
	second := queue.Submit(ctx, q, render("page-2"))
	second.SetPriority(1)

	resume()
	<-first.Done()
	fmt.Println(second.Wait(ctx))
	// Output:
	// rendering page-2
	// rendering page-1
	// page-2.png <nil>
}

// After a 429, every caller backs off, not only the one that was told to.
func ExampleQueue_Pause() {
	tooMany := errors.New("429")
	var reopens time.Time
	api := func(id int) (string, error) {
		if reopens.IsZero() {
			reopens = time.Now().Add(10 * time.Millisecond)
		}
		if time.Now().Before(reopens) {
			fmt.Println("told to back off")
			return "", tooMany
		}
		return fmt.Sprint("user", id), nil
	}

	q := queue.New(1)
	client := queue.Wrap(q, func(_ context.Context, id int) (string, error) {
		user, err := api(id)
		if errors.Is(err, tooMany) {
			time.AfterFunc(10*time.Millisecond, q.Pause()) // as Retry-After says
		}
		return user, err
	})
	fmt.Println(batch.Map(context.Background(), 3, []int{1, 2, 3}, client, batch.WithRetry(batch.Backoff(2, 0, 0))))
	// Output:
	// told to back off
	// [user1 user2 user3] <nil>
}

// Nested work does not deadlock if only the innermost call takes a slot.
func ExampleQueue_Do() {
	q := queue.New(1)
	var uploaded atomic.Int64
	uploadFile := func(ctx context.Context, file string) error {
		return q.Do(ctx, func(context.Context) error {
			uploaded.Add(1)
			return nil
		})
	}
	uploadAlbum := func(ctx context.Context, album []string) error {
		return batch.ForEach(ctx, 4, album, uploadFile) // holds no slot while it waits
	}

	err := batch.ForEach(context.Background(), 4, [][]string{{"a.jpg", "b.jpg"}, {"c.jpg"}}, uploadAlbum)
	fmt.Println(uploaded.Load(), err)
	// Output: 3 <nil>
}

// A call that holds the only slot finds that it needs a new token.
func ExampleQueue_DoNow() {
	q := queue.New(1)
	refreshToken := func(context.Context) error {
		fmt.Printf("%+v\n", q.Stats())
		return nil
	}
	fmt.Println(q.Do(context.Background(), func(ctx context.Context) error {
		return q.DoNow(ctx, refreshToken) // Do would wait for ever
	}))
	// Output:
	// {Limit:1 Running:2 Waiting:0 Dropped:0 Panics:0}
	// <nil>
}

// Raise the limit to work off a backlog.
func ExampleQueue_SetLimit() {
	ctx := context.Background()
	q := queue.New(1)
	finish := make(chan struct{})
	for range 5 {
		queue.Submit(ctx, q, func(context.Context) (struct{}, error) { return <-finish, nil })
	}

	fmt.Println("waiting:", q.Stats().Waiting)
	q.SetLimit(4)
	fmt.Println("waiting:", q.Stats().Waiting)

	close(finish)
	fmt.Println(q.Wait(ctx))
	// Output:
	// waiting: 4
	// waiting: 1
	// <nil>
}
