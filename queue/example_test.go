package queue_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// Several requests, each with a Map of its own, share an API that allows two
// calls at once. The timeout is inside the slot, and the queue retries.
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
	client := queue.Wrap(q, batch.Wrap(shout, batch.WithTimeout(time.Second)))

	handle := func(ctx context.Context, request string) ([]string, error) {
		return batch.Map(ctx, 4, strings.Fields(request), client)
	}
	fmt.Println(batch.Map(context.Background(), 3, []string{"a b c", "d e", "f g h i"}, handle))
	// Output: [[A B C] [D E] [F G H I]] <nil>
}

// One queue is made at the start, and shared by all who use the same thing.
func ExampleNew() {
	database := queue.New(10)
	err := database.Do(context.Background(), func(context.Context) error {
		fmt.Println(database.Stats().Running, "of", database.Stats().Limit, "connections in use")
		return nil
	})
	fmt.Println(err)
	// Output:
	// 1 of 10 connections in use
	// <nil>
}

// Start some work now, and pick up its results later.
func ExampleSubmit() {
	ctx := context.Background()
	q := queue.New(2)
	name := queue.Submit(ctx, q, func(context.Context) (string, error) { return "bolt", nil })
	stock := queue.Submit(ctx, q, func(context.Context) (int, error) { return 0, errors.New("warehouse is down") })

	fmt.Println(name.Wait(ctx))
	fmt.Println(stock.Wait(ctx))
	// Output:
	// bolt <nil>
	// 0 warehouse is down
}

// To give up on a wait does not stop the task.
func ExampleTask_Wait() {
	ctx := context.Background()
	finish := make(chan string)
	report := queue.Submit(ctx, queue.New(1), func(context.Context) (string, error) { return <-finish, nil })

	briefly, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	_, err := report.Wait(briefly)
	fmt.Println(err)

	finish <- "report.pdf"
	fmt.Println(report.Wait(ctx))
	// Output:
	// context deadline exceeded
	// report.pdf <nil>
}

// Take the answer of whichever replica is quicker.
func ExampleTask_Done() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel() // stops the other
	q := queue.New(2)
	near := queue.Submit(ctx, q, func(context.Context) (string, error) { return "near", nil })
	far := queue.Submit(ctx, q, func(ctx context.Context) (string, error) { <-ctx.Done(); return "", ctx.Err() })
	select {
	case <-near.Done():
		fmt.Println(near.Wait(ctx))
	case <-far.Done():
		fmt.Println(far.Wait(ctx))
	}
	// Output: near <nil>
}

// At shutdown, give the tasks that nobody waits for some time to finish.
func ExampleQueue_Wait() {
	q := queue.New(4)
	var sent atomic.Int64
	for range 10 {
		queue.Submit(context.Background(), q, func(context.Context) (int64, error) {
			return sent.Add(1), nil // stands for sending a mail, and logging its error
		})
	}

	grace, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err := q.Wait(grace)
	fmt.Println(sent.Load(), "sent,", err)
	// Output: 10 sent, <nil>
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
	api := func(_ context.Context, id int) (string, error) {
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
	retry := func(attempt int, err error) (time.Duration, bool) {
		if !errors.Is(err, tooMany) {
			return 0, false
		}
		time.AfterFunc(10*time.Millisecond, q.Pause()) // as Retry-After says
		return 0, attempt < 3
	}
	fmt.Println(batch.Map(context.Background(), 3, []int{1, 2, 3}, queue.Wrap(q.WithRetry(retry), api)))
	// Output:
	// told to back off
	// [user1 user2 user3] <nil>
}

// A rest after each call, counted from its end. WithSpacing would count from its start.
func ExampleQueue_Pause_rest() {
	const rest = 10 * time.Millisecond
	q := queue.New(1)
	var lastEnd time.Time
	command := queue.Wrap(q, func(_ context.Context, name string) (rested bool, _ error) {
		defer func() { time.AfterFunc(rest, q.Pause()) }() // before the slot is free
		rested = time.Since(lastEnd) >= rest
		time.Sleep(2 * rest) // stands for talking to a slow device
		lastEnd = time.Now()
		return rested, nil
	})
	fmt.Println(batch.Map(context.Background(), 3, []string{"reset", "erase", "write"}, command))
	// Output: [true true true] <nil>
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
