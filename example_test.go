package batch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batch/batch"
)

func parse(_ context.Context, s string) (int, error) { return strconv.Atoi(s) }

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

// After a failure, run again only what did not succeed.
func ExampleErrorAt_rerun() {
	var hiccup atomic.Bool
	hiccup.Store(true)
	send := func(_ context.Context, to string) error {
		if to == "sales" && hiccup.Swap(false) {
			return errors.New("mailbox busy")
		}
		return nil
	}

	pending := []string{"billing", "sales", "support"}
	for round := 1; round <= 3 && len(pending) > 0; round++ {
		err := batch.ForEach(context.Background(), 1, pending, send)
		var rest []string
		for i, to := range pending {
			if batch.ErrorAt(err, i) != nil {
				rest = append(rest, to)
			}
		}
		pending = rest
		fmt.Println("left after round", round, pending)
	}
	// Output:
	// left after round 1 [sales support]
	// left after round 2 []
}

// To use the index, map over the indexes.
func ExampleRange() {
	chunks := []string{"GIF8", "9a", ";"}
	fmt.Println(batch.Map(context.Background(), 2, batch.Range(len(chunks)), func(_ context.Context, i int) (string, error) {
		return fmt.Sprintf("part%d=%s", i+1, chunks[i]), nil
	}))
	// Output: [part1=GIF8 part2=9a part3=;] <nil>
}

// To work on a Go map, map over its keys. The calls may read the map, but only
// the caller writes to one.
func ExampleMap_goMap() {
	settings := map[string]string{"port": "8080", "workers": "4"}
	keys := slices.Sorted(maps.Keys(settings))
	values, err := batch.Map(context.Background(), 2, keys, func(ctx context.Context, key string) (int, error) {
		return parse(ctx, settings[key])
	})

	parsed := map[string]int{}
	for i, key := range keys {
		parsed[key] = values[i]
	}
	fmt.Println(parsed, err)
	// Output: map[port:8080 workers:4] <nil>
}

// To filter, map to a bool.
func ExampleMap_filter() {
	hosts := []string{"db-1", "web-1", "db-2"}
	up, err := batch.Map(context.Background(), 2, hosts, func(_ context.Context, host string) (bool, error) {
		return strings.HasPrefix(host, "db"), nil // stands for a health check
	})

	var healthy []string
	for i, host := range hosts {
		if up[i] {
			healthy = append(healthy, host)
		}
	}
	fmt.Println(healthy, err)
	// Output: [db-1 db-2] <nil>
}

// To hand out an item costs tens of nanoseconds. If the work costs less than
// that, hand it out in chunks.
func ExampleMap_chunks() {
	readings := slices.Repeat([]int{1, 2, 3, 4}, 2500)
	chunks := slices.Collect(slices.Chunk(readings, 4000))
	fmt.Println(batch.Map(context.Background(), 2, chunks, func(_ context.Context, chunk []int) (sum int, _ error) {
		for _, n := range chunk {
			sum += n
		}
		return sum, nil
	}))
	// Output: [10000 10000 5000] <nil>
}

func ExampleMap_noLimit() {
	fmt.Println(batch.Map(context.Background(), math.MaxInt, []string{"1", "2", "3"}, parse))
	// Output: [1 2 3] <nil>
}

// errors.Is matches any failure, so it cannot tell whether the run timed out or
// only one of its items. Cause can.
func ExampleError_whoseTimeout() {
	hang := func(ctx context.Context, _ string) error {
		<-ctx.Done()
		return ctx.Err()
	}
	explain := func(err error) {
		var run *batch.Error
		if !errors.As(err, &run) || !errors.Is(run.Cause, context.DeadlineExceeded) {
			return
		}
		if item, ok := run.Cause.(*batch.ItemError); ok {
			fmt.Println("item", item.Index, "timed out")
		} else {
			fmt.Println("the run timed out")
		}
	}

	jobs := []string{"report"}
	explain(batch.ForEach(context.Background(), 2, jobs, hang, batch.WithTimeout(time.Millisecond)))

	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	explain(batch.ForEach(ctx, 2, jobs, hang, batch.WithTimeout(time.Hour)))
	// Output:
	// item 0 timed out
	// the run timed out
}

func ExampleForEach() {
	var sent atomic.Int64
	err := batch.ForEach(context.Background(), 2, []string{"part one", "part two", "end"},
		func(ctx context.Context, part string) error {
			sent.Add(int64(len(part))) // stands for an upload
			return nil
		})
	fmt.Println(sent.Load(), "bytes sent, error:", err)
	// Output: 19 bytes sent, error: <nil>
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

// The error of a run wraps that of the item. errors.Is and errors.As see through it,
// but == and type assertions do not, and its message has a prefix.
func ExampleItemError() {
	err := batch.ForEach(context.Background(), 2, []string{"a.txt"}, func(context.Context, string) error {
		return io.ErrUnexpectedEOF
	})
	fmt.Println(err)

	var item *batch.ItemError
	if errors.As(err, &item) {
		err = item.Err // what the function returned
	}
	fmt.Println(err, err == io.ErrUnexpectedEOF)
	// Output:
	// batch: item 0: unexpected EOF
	// unexpected EOF true
}

// The message names one failure. To list them all, join what the error unwraps to.
func ExampleError_everyFailure() {
	_, err := batch.Map(context.Background(), 2, []string{"1", "two", "3", "4.0"}, parse, batch.ContinueOnError())
	var run *batch.Error
	if errors.As(err, &run) {
		fmt.Println(errors.Join(run.Unwrap()...))
	}
	// Output:
	// item 1: strconv.Atoi: parsing "two": invalid syntax
	// item 3: strconv.Atoi: parsing "4.0": invalid syntax
}

// At shutdown, finish the calls in flight and start no more: cancel the run, and
// hide that from the calls. A failure does not cancel them either, so give them a
// timeout.
func ExampleForEach_shutdown() {
	ctx, shutDown := context.WithCancel(context.Background()) // or signal.NotifyContext
	defer shutDown()
	charge := func(ctx context.Context, order string) error {
		if order == "second" {
			shutDown()
		}
		return ctx.Err()
	}

	orders := []string{"first", "second", "third"}
	err := batch.ForEach(ctx, 1, orders, func(ctx context.Context, order string) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		return charge(ctx, order)
	})
	for i, order := range orders {
		fmt.Println(order, batch.ErrorAt(err, i))
	}
	// Output:
	// first <nil>
	// second <nil>
	// third not started
}

func ExamplePanicError() {
	_, err := batch.Map(context.Background(), 2, []int{4, 0}, func(_ context.Context, n int) (int, error) {
		return 100 / n, nil
	})
	var p *batch.PanicError
	if errors.As(err, &p) {
		fmt.Println(p.Value) // p.Stack says where
	}
	// Output: runtime error: integer divide by zero
}

// A panic is a bug, which an ordinary failure should not hide.
func ExampleError_Panic() {
	err := batch.ForEach(context.Background(), 2, []string{"not found", ""}, func(_ context.Context, reply string) error {
		return fmt.Errorf("reply of kind %c", reply[0])
	}, batch.ContinueOnError())
	var run *batch.Error
	if errors.As(err, &run) && run.Panic() != nil {
		fmt.Println("report this:", run.Panic().Value)
	}
	// Output: report this: runtime error: index out of range [0] with length 0
}

func ExampleContinueOnError() {
	fields := []string{"1", "two", "3", "4.0"}
	numbers, err := batch.Map(context.Background(), 2, fields, parse, batch.ContinueOnError())

	fmt.Println(numbers)
	var run *batch.Error
	if errors.As(err, &run) {
		for _, f := range run.Failures {
			fmt.Println(fields[f.Index], "is no integer")
		}
	}
	// Output:
	// [1 0 3 0]
	// two is no integer
	// 4.0 is no integer
}

func ExampleWithProgress() {
	_, err := batch.Map(context.Background(), 2, []string{"1", "2", "3"}, parse,
		batch.WithProgress(func(p batch.Progress) {
			fmt.Printf("%d of %d\n", p.Done, p.Total)
		}))
	fmt.Println(err)
	// Output:
	// 1 of 3
	// 2 of 3
	// 3 of 3
	// <nil>
}

// Put up with some failures, but stop after ten. The calls that are in flight
// at that moment may add a few.
func ExampleWithProgress_stopAfterTenFailures() {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)

	rows := slices.Repeat([]string{"1", "oops"}, 500)
	_, err := batch.Map(ctx, 4, rows, parse, batch.ContinueOnError(),
		batch.WithProgress(func(p batch.Progress) {
			if p.Failed == 10 {
				cancel(errors.New("too many bad rows"))
			}
		}))

	var run *batch.Error
	if errors.As(err, &run) {
		fmt.Println(run.Cause)
		fmt.Println("last row:", batch.ErrorAt(err, len(rows)-1))
	}
	// Output:
	// context canceled: too many bad rows
	// last row: not started
}

// A statusError is a response other than 200.
type statusError struct {
	code       int
	retryAfter string
}

func (e *statusError) Error() string { return http.StatusText(e.code) }

func get(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		io.CopyN(io.Discard, resp.Body, 1<<16) // so that the connection can be reused
		return "", &statusError{resp.StatusCode, resp.Header.Get("Retry-After")}
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// Retry only what is worth retrying, and not before the server says so, up to a minute.
func ExampleWithRetry() {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch n := requests.Add(1); {
		case r.URL.Path == "/gone":
			w.WriteHeader(http.StatusNotFound)
		case n == 1:
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
		case n == 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			io.WriteString(w, "hello")
		}
	}))
	defer server.Close()

	backoff := batch.Backoff(4, time.Millisecond, time.Second)
	policy := func(attempt int, err error) (time.Duration, bool) {
		wait, retry := backoff(attempt, err)
		var status *statusError
		if !errors.As(err, &status) {
			return wait, retry // no response at all
		}
		// ParseUint gives 0 for what is no number, and at most 65,535, so nothing overflows.
		seconds, _ := strconv.ParseUint(status.retryAfter, 10, 16)
		asked := time.Duration(seconds) * time.Second
		if date, err := http.ParseTime(status.retryAfter); err == nil {
			asked = time.Until(date)
		}
		wait = max(wait, min(asked, time.Minute))
		return wait, retry && (status.code == http.StatusTooManyRequests || status.code == http.StatusServiceUnavailable)
	}

	urls := []string{server.URL + "/busy", server.URL + "/gone"}
	pages, err := batch.Map(context.Background(), 1, urls, get, batch.WithRetry(policy))
	fmt.Printf("%q after %d requests\n%v\n", pages, requests.Load(), err)
	// Output:
	// ["hello" ""] after 4 requests
	// batch: item 1: Not Found
}

// A policy is a function, so it can be asked by hand, or by a policy of your own.
func ExampleBackoff() {
	policy := batch.Backoff(4, time.Second, time.Minute)
	for attempt := 1; attempt <= 4; attempt++ {
		wait, retry := policy(attempt, io.EOF)
		most := time.Second << (attempt - 1)
		if retry && most/2 <= wait && wait <= most {
			fmt.Println("wait between", most/2, "and", most)
		} else {
			fmt.Println("give up")
		}
	}
	// Output:
	// wait between 500ms and 1s
	// wait between 1s and 2s
	// wait between 2s and 4s
	// give up
}

// A budget of retries for a whole run, so that a back end that is down does not get
// five times the load.
func ExampleWithRetry_budget() {
	var requests, retries atomic.Int64
	down := func(context.Context, int) error {
		requests.Add(1)
		return errors.New("503")
	}

	backoff := batch.Backoff(5, time.Millisecond, time.Second)
	budgeted := func(attempt int, err error) (time.Duration, bool) {
		wait, retry := backoff(attempt, err)
		return wait, retry && retries.Add(1) <= 10
	}
	err := batch.ForEach(context.Background(), 4, batch.Range(100), down, batch.WithRetry(budgeted), batch.ContinueOnError())
	fmt.Println(requests.Load(), "requests;", err)
	// Output: 110 requests; batch: item 0: 503 (and 99 more failed)
}

// Two rate limits at once. A second WithRateLimit would replace the first, so one of
// them goes in a Wrap. That one is waited for last, just before the call, so give it
// the shorter period. A WithTimeout belongs there too, or the wait counts against it.
func ExampleWithRateLimit_two() {
	limiter := func(name string) func(context.Context) error { // stands for rate.NewLimiter(...).Wait
		return func(context.Context) error {
			fmt.Println("a turn", name)
			return nil
		}
	}

	paced := batch.Wrap(parse, batch.WithRateLimit(limiter("of the second")))
	fmt.Println(batch.Map(context.Background(), 4, []string{"7"}, paced, batch.WithRateLimit(limiter("of the hour"))))
	// Output:
	// a turn of the hour
	// a turn of the second
	// [7] <nil>
}

// An API allows so many requests and so many tokens a minute. Each budget gets a
// limiter. Limiters save up unused time, so a short job goes at full speed. If calls
// must never come close together, use the WithSpacing of a queue instead.
func ExampleWithRateLimit_tokens() {
	// waitN stands for the WaitN of a rate.Limiter, whose burst must fit the largest call.
	waitN := func(budget string) func(context.Context, int) error {
		return func(_ context.Context, n int) error {
			fmt.Println(budget+":", n)
			return nil
		}
	}
	requests, tokens := waitN("requests"), waitN("tokens")
	complete := func(_ context.Context, prompt string) (string, error) { return strings.ToUpper(prompt), nil }

	paced := func(ctx context.Context, prompt string) (string, error) {
		wait := func(ctx context.Context) error {
			if err := tokens(ctx, len(strings.Fields(prompt))); err != nil {
				return err
			}
			return requests(ctx, 1)
		}
		return batch.Wrap(complete, batch.WithRateLimit(wait))(ctx, prompt)
	}
	fmt.Println(batch.Map(context.Background(), 8, []string{"say it louder"}, paced))
	// Output:
	// tokens: 3
	// requests: 1
	// [SAY IT LOUDER] <nil>
}

// A rate that several machines share. Each asks a store for a turn, and sleeps for
// as long as it is told.
func ExampleWithRateLimit_shared() {
	// book stands for the store, such as a script in Redis. It uses only its own clock.
	var mu sync.Mutex
	var next time.Time
	book := func(context.Context) (time.Duration, error) {
		mu.Lock()
		defer mu.Unlock()
		now := time.Now()
		delay := max(next.Sub(now), 0)
		next = now.Add(delay + time.Second/100)
		return delay, nil
	}

	wait := func(ctx context.Context) error {
		delay, err := book(ctx)
		if err != nil {
			return err
		}
		select {
		case <-time.After(delay):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	machine := func(ctx context.Context, ids []string) ([]int, error) {
		return batch.Map(ctx, 4, ids, parse, batch.WithRateLimit(wait))
	}

	start := time.Now()
	fmt.Println(batch.Map(context.Background(), 2, [][]string{{"1", "2", "3"}, {"4", "5", "6"}}, machine))
	fmt.Println("100 a second in all:", time.Since(start) >= 50*time.Millisecond)
	// Output:
	// [[1 2 3] [4 5 6]] <nil>
	// 100 a second in all: true
}

func ExampleWithRateLimit() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, r.URL.Path)
	}))
	defer server.Close()

	// With golang.org/x/time/rate, wait is rate.NewLimiter(100, 1).Wait.
	start, ticks := time.Now(), time.Tick(10*time.Millisecond)
	wait := func(ctx context.Context) error {
		select {
		case <-ticks:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	urls := []string{server.URL + "/a", server.URL + "/b", server.URL + "/c"}
	fmt.Println(batch.Map(context.Background(), 3, urls, get, batch.WithRateLimit(wait)))
	fmt.Println("paced:", time.Since(start) >= 30*time.Millisecond)
	// Output:
	// [/a /b /c] <nil>
	// paced: true
}

func ExampleWithTimeout() {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done() // never answers
	}))
	defer server.Close()

	// Each item has a timeout of its own, which starts when the item does.
	urls := []string{server.URL + "/a", server.URL + "/b"}
	_, err := batch.Map(context.Background(), 1, urls, get,
		batch.WithTimeout(10*time.Millisecond), batch.ContinueOnError())
	for i := range urls {
		fmt.Println(i, "timed out:", errors.Is(batch.ErrorAt(err, i), context.DeadlineExceeded))
	}
	// Output:
	// 0 timed out: true
	// 1 timed out: true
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
		batch.WithTimeout(time.Second),
		batch.WithRetry(batch.Backoff(5, time.Millisecond, time.Second)))
	fmt.Println(patient(context.Background(), "db-1"))
	// Output: reached db-1 on try 3 <nil>
}

func ExampleWithGrace() {
	ctx, stop := context.WithCancel(context.Background()) // or signal.NotifyContext
	defer stop()
	err := batch.ForEach(ctx, 1, []string{"a", "b"}, func(ctx context.Context, name string) error {
		stop()
		return ctx.Err()
	}, batch.WithGrace(time.Hour))
	fmt.Println(batch.ErrorAt(err, 0), batch.ErrorAt(err, 1))
	// Output: <nil> not started
}

func ExampleFirstError() {
	err := batch.ForEach(context.Background(), 1, []string{"a"}, func(context.Context, string) error { return context.Canceled })
	fmt.Println(batch.FirstError(err))
	// Output: context canceled
}
