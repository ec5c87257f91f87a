package batch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batch/batch"
)

func ExampleMap() {
	stock := map[string]int{"bolt": 120, "nut": 75, "washer": 0}
	lookUp := func(ctx context.Context, part string) (int, error) {
		n, ok := stock[part] // stands for a request to a warehouse
		if !ok {
			return 0, errors.New("not found")
		}
		return n, nil
	}

	fmt.Println(batch.Map(context.Background(), 2, []string{"nut", "washer", "bolt"}, lookUp))

	_, err := batch.Map(context.Background(), 2, []string{"nut", "rivet", "bolt"}, lookUp)
	fmt.Println(err)
	// Output:
	// [75 0 120] <nil>
	// batch: item 1: not found
}

// To use the index, loop over a Range.
func ExampleForEach() {
	parts := []string{"GIF8", "9a", ";"}
	uploaded := make([]string, len(parts)) // each call has an element of its own
	err := batch.ForEach(context.Background(), 2, batch.Range(len(parts)), func(_ context.Context, i int) error {
		uploaded[i] = fmt.Sprintf("part%d=%s", i+1, parts[i]) // stands for an upload
		return nil
	})
	fmt.Println(uploaded, err)
	// Output: [part1=GIF8 part2=9a part3=;] <nil>
}

func ExampleErrorAt() {
	files := []string{"small", "huge", "corrupt", "last"}
	err := batch.ForEach(context.Background(), 2, files, func(ctx context.Context, file string) error {
		switch file {
		case "huge":
			<-ctx.Done() // still uploading when the run stops
			return ctx.Err()
		case "corrupt":
			return errors.New("bad checksum")
		}
		return nil
	})

	for i, file := range files {
		switch err := batch.ErrorAt(err, i); {
		case err == nil:
			fmt.Println(file, "was uploaded")
		case errors.Is(err, batch.ErrInterrupted):
			fmt.Println(file, "may be half uploaded")
		case errors.Is(err, batch.ErrNotStarted):
			fmt.Println(file, "was not touched")
		default:
			fmt.Println(file, "failed:", err)
		}
	}
	// Output:
	// small was uploaded
	// huge may be half uploaded
	// corrupt failed: item 2: bad checksum
	// last was not touched
}

// The callers of this function compare its error with ==, as they could under errgroup.
func ExampleFirstError() {
	readHeaders := func(ctx context.Context, files []string) error {
		return batch.FirstError(batch.ForEach(ctx, 4, files, func(_ context.Context, file string) error {
			if file == "cut.png" {
				return io.ErrUnexpectedEOF
			}
			return nil
		}))
	}

	err := readHeaders(context.Background(), []string{"cat.png", "cut.png", "dog.png"})
	fmt.Println(err, err == io.ErrUnexpectedEOF)
	// Output: unexpected EOF true
}

// A health check. Without the option, one dead host would stop the run, and those
// after it would never be asked.
func ExampleContinueOnError() {
	ping := func(_ context.Context, host string) error { // stands for a request
		if host == "db-1" {
			return errors.New("connection refused")
		}
		return nil
	}

	hosts := []string{"db-1", "db-2", "web-1"}
	err := batch.ForEach(context.Background(), 2, hosts, ping, batch.ContinueOnError(), batch.WithTimeout(time.Minute))
	var run *batch.Error
	if errors.As(err, &run) && run.Cause != nil {
		fmt.Println("the check was cut short:", err)
		return
	}
	for i, host := range hosts {
		if err := batch.ErrorAt(err, i); err != nil {
			fmt.Println(host, "is down:", err)
		} else {
			fmt.Println(host, "is up")
		}
	}
	// Output:
	// db-1 is down: item 0: connection refused
	// db-2 is up
	// web-1 is up
}

// List every failure, but do not let a bug pass for bad input.
func ExampleError() {
	parse := func(_ context.Context, price string) (int, error) {
		return strconv.Atoi(price[1:]) // forgets that a price can be empty
	}

	for _, prices := range [][]string{{"$1", "$two", "$3", "$4.0"}, {"$two", ""}} {
		_, err := batch.Map(context.Background(), 2, prices, parse, batch.ContinueOnError())
		var run *batch.Error
		if !errors.As(err, &run) {
			continue
		}
		if p := run.Panic(); p != nil {
			fmt.Println("a bug:", p.Value) // p.Stack says where
			continue
		}
		for _, failure := range run.Failures {
			fmt.Println(prices[failure.Index], "is no price")
		}
	}
	// Output:
	// $two is no price
	// $4.0 is no price
	// a bug: runtime error: slice bounds out of range [1:0]
}

// Report the failures as they come, and give up after the third. The calls that are
// in flight at that moment may add a few.
func ExampleWithProgress() {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	send := func(context.Context, int) error { return errors.New("relay is down") }

	err := batch.ForEach(ctx, 4, batch.Range(1000), send, batch.ContinueOnError(),
		batch.WithProgress(func(p batch.Progress) {
			if ctx.Err() == nil {
				fmt.Printf("%d of %d done, %d failed\n", p.Done, p.Total, p.Failed)
			}
			if p.Failed == 3 {
				cancel(errors.New("too many failures"))
			}
		}))
	fmt.Println("the last mail:", batch.ErrorAt(err, 999))
	// Output:
	// 1 of 1000 done, 1 failed
	// 2 of 1000 done, 2 failed
	// 3 of 1000 done, 3 failed
	// the last mail: not started
}

// Queries with a timeout each, told apart from the end of the whole run.
func ExampleWithTimeout() {
	query := func(ctx context.Context, _ string) error { // stands for a server that never answers
		<-ctx.Done()
		return ctx.Err()
	}
	explain := func(err error) {
		switch {
		case errors.Is(err, batch.ErrInterrupted), errors.Is(err, batch.ErrNotStarted):
			fmt.Println("the run was stopped")
		case errors.Is(err, context.DeadlineExceeded):
			fmt.Println("the query timed out")
		default:
			fmt.Println("the query ended:", err)
		}
	}

	err := batch.ForEach(context.Background(), 2, []string{"sales"}, query, batch.WithTimeout(50*time.Millisecond))
	explain(batch.ErrorAt(err, 0))

	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	err = batch.ForEach(ctx, 2, []string{"sales"}, query, batch.WithTimeout(time.Hour))
	explain(batch.ErrorAt(err, 0))
	// Output:
	// the query timed out
	// the run was stopped
}

// At shutdown, start no more payments, and give those in flight a minute to finish.
func ExampleWithGrace() {
	ctx, shutDown := context.WithCancel(context.Background()) // or signal.NotifyContext
	defer shutDown()
	charge := func(ctx context.Context, order string) error {
		if order == "second" {
			shutDown() // the signal comes in the middle of this payment
		}
		return ctx.Err() // stands for a request, which fails if ctx is done
	}

	orders := []string{"first", "second", "third"}
	err := batch.ForEach(ctx, 1, orders, charge, batch.WithGrace(time.Minute), batch.WithTimeout(5*time.Minute))
	for i, order := range orders {
		switch err := batch.ErrorAt(err, i); {
		case err == nil:
			fmt.Println(order, "is paid")
		case errors.Is(err, batch.ErrNotStarted):
			fmt.Println(order, "is left for the next run")
		default:
			fmt.Println(order, "may be paid, so ask the bank:", err)
		}
	}
	// Output:
	// first is paid
	// second is paid
	// third is left for the next run
}

// Retry only what may get better, and only so often in the whole run, so that a back
// end that is down does not get five times the load. A call that is retried must be
// safe to repeat. This leaves out Retry-After, which should hold up every call: see
// the crawler and the API budgets among the examples of package queue.
func ExampleWithRetry() {
	errNotFound := errors.New("404")
	var requests, retries atomic.Int64
	get := func(_ context.Context, id int) error { // stands for a request
		if requests.Add(1); id == 0 {
			return errNotFound
		}
		return errors.New("503")
	}

	backoff := batch.Backoff(5, time.Millisecond, time.Second)
	policy := func(attempt int, err error) (time.Duration, bool) {
		wait, retry := backoff(attempt, err)
		return wait, retry && !errors.Is(err, errNotFound) && retries.Add(1) <= 10
	}
	err := batch.ForEach(context.Background(), 4, batch.Range(100), get, batch.WithRetry(policy), batch.ContinueOnError())
	fmt.Println(requests.Load(), "requests;", err)
	// Output: 110 requests; batch: item 0: 404 (and 99 more failed)
}

// A hundred calls a second at most. A retry waits for a turn as well.
func ExampleWithRateLimit() {
	// With golang.org/x/time/rate, wait is rate.NewLimiter(100, 1).Wait.
	ticks := time.Tick(time.Second / 100)
	wait := func(ctx context.Context) error {
		select {
		case <-ticks:
			fmt.Println("a turn")
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var calls atomic.Int64
	notify := func(context.Context, string) error { // stands for a request
		if calls.Add(1) == 1 {
			return errors.New("503")
		}
		return nil
	}

	fmt.Println(batch.ForEach(context.Background(), 8, []string{"billing", "sales"}, notify,
		batch.WithRateLimit(wait), batch.WithRetry(batch.Backoff(3, time.Millisecond, time.Second))))
	// Output:
	// a turn
	// a turn
	// a turn
	// <nil>
}

// A rate that several machines share. Each asks a store for a turn, and sleeps for as
// long as it is told. A turn that was booked by a call which is then cancelled goes unused.
func ExampleWithRateLimit_shared() {
	// book stands for the store, such as a script in Redis. It uses only its own clock.
	var mu sync.Mutex
	var next time.Time
	booked := 0
	book := func(context.Context) (time.Duration, error) {
		mu.Lock()
		defer mu.Unlock()
		now := time.Now()
		delay := max(next.Sub(now), 0)
		next = now.Add(delay + time.Second/100)
		booked++
		return delay, nil
	}

	wait := func(ctx context.Context) error {
		delay, err := book(ctx)
		if err != nil {
			return err // without a turn, no call is made
		}
		select {
		case <-time.After(delay):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	machine := func(ctx context.Context, ids []int) error {
		return batch.ForEach(ctx, 4, ids, func(context.Context, int) error { return nil }, batch.WithRateLimit(wait))
	}

	err := batch.ForEach(context.Background(), 2, [][]int{{1, 2, 3}, {4, 5, 6}}, machine)
	fmt.Println(booked, "turns,", err)
	// Output: 6 turns, <nil>
}

func ExampleWrap() {
	tries := 0
	connect := func(_ context.Context, host string) (string, error) {
		if tries++; tries < 3 {
			return "", errors.New("connection refused")
		}
		return fmt.Sprint("reached ", host, " on try ", tries), nil
	}

	patient := batch.Wrap(connect,
		batch.WithTimeout(time.Minute),
		batch.WithRetry(batch.Backoff(5, time.Millisecond, time.Second)))
	fmt.Println(patient(context.Background(), "db-1"))
	// Output: reached db-1 on try 3 <nil>
}
