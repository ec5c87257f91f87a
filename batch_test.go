package batch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

func double(_ context.Context, i int) (int, error) { return 2 * i, nil }

// account spells the outcome of n items: ok (.), Failed, Interrupted, Not started.
func account(err error, n int) string {
	var b strings.Builder
	for i := range n {
		e := batch.ErrorAt(err, i)
		_, failed := e.(*batch.ItemError)
		switch {
		case e == nil:
			b.WriteByte('.')
		case failed:
			b.WriteByte('F')
		case e == batch.ErrNotStarted:
			b.WriteByte('N')
		case errors.Is(e, batch.ErrInterrupted):
			b.WriteByte('I')
		default:
			b.WriteByte('?')
		}
	}
	return b.String()
}

func TestPeakEqualsLimit(t *testing.T) {
	for _, c := range []struct {
		name           string
		limit, n, peak int
		cached         func(int) bool
		took           time.Duration
	}{
		{"all slow", 4, 20, 4, func(int) bool { return false }, 5 * time.Second},
		{"some return at once", 4, 24, 4, func(i int) bool { return i%3 != 0 }, 2 * time.Second},
		{"only the last are slow", 4, 1000, 4, func(i int) bool { return i < 996 }, time.Second},
		{"fewer items than slots", 8, 2, 2, func(int) bool { return false }, time.Second},
		{"unbounded", math.MaxInt, 500, 500, func(int) bool { return false }, time.Second},
	} {
		tk.Bubble(t, c.name, func(t *testing.T) {
			var g tk.Gauge
			var mu sync.Mutex
			workers := map[string]bool{}
			start := time.Now()
			err := batch.ForEach(t.Context(), c.limit, batch.Range(c.n), func(_ context.Context, i int) error {
				defer g.Enter()()
				mu.Lock()
				workers[tk.Goroutine()] = true
				mu.Unlock()
				if !c.cached(i) {
					time.Sleep(time.Second)
				}
				return nil
			})
			tk.Is(t, err, nil)
			tk.Equal(t, "peak", g.Peak(), c.peak)
			tk.Equal(t, "goroutines", len(workers), c.peak)
			tk.Equal(t, "ran on the caller's goroutine", workers[tk.Goroutine()], false)
			tk.Equal(t, "time", time.Since(start), c.took)
		})
	}
}

func TestSlotsFillInFewRoundsOfTheScheduler(t *testing.T) {
	for _, n := range []int{4, 20, 100} {
		rounds := tk.RoundsToFill(n, func(call func()) {
			batch.ForEach(t.Context(), n, batch.Range(n), func(context.Context, int) error { call(); return nil })
		})
		if rounds > 12 {
			t.Errorf("%d calls took %d rounds to start", n, rounds)
		}
	}
}

func TestRange(t *testing.T) {
	for n, want := range map[int]string{math.MinInt: "[]", -1: "[]", 0: "[]", 1: "[0]", 4: "[0 1 2 3]"} {
		tk.Equal(t, fmt.Sprint("Range of ", n), fmt.Sprint(batch.Range(n)), want)
	}
}

func TestLimitOneRunsInOrder(t *testing.T) {
	var order []int
	caller := tk.Goroutine()
	err := batch.ForEach(t.Context(), 1, batch.Range(100), func(_ context.Context, i int) error {
		tk.NotEqual(t, "goroutine", tk.Goroutine(), caller)
		order = append(order, i)
		return nil
	})
	if err != nil || !slices.Equal(order, batch.Range(100)) {
		t.Errorf("order %v, error %v", order, err)
	}
}

func TestSlowItemHoldsBackNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		began, _ := batch.Map(t.Context(), 2, []time.Duration{100, 1, 2, 3, 4},
			func(_ context.Context, d time.Duration) (time.Duration, error) {
				defer time.Sleep(d)
				return time.Since(start), nil
			})
		tk.Equal(t, "start times", fmt.Sprint(began), "[0s 0s 1ns 3ns 6ns]")
	})
}

func TestResultsStandOnEveryPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := batch.Map(t.Context(), 4, batch.Range(6), func(ctx context.Context, i int) (int, error) {
			switch i {
			case 0:
				time.Sleep(time.Second)
				return 10, tk.ErrBoom
			case 1:
				return 11, tk.Sleep(ctx, time.Hour)
			case 2:
				<-ctx.Done()
				return 12, nil
			}
			<-ctx.Done()
			panic("late")
		})
		tk.Equal(t, "results", fmt.Sprint(got), "[10 11 12 0 0 0]")
		tk.Equal(t, "account", account(err, 6), "FI.FNN")
	})
}

func TestItemsAreNeitherCopiedNorChanged(t *testing.T) {
	items := []int{1, 2, 3}
	got, _ := batch.Map(t.Context(), 1, items, func(ctx context.Context, i int) (int, error) {
		items[2] = 30 // safe only at limit 1
		return double(ctx, i)
	})
	tk.Equal(t, "items and results", fmt.Sprint(items, got), "[1 2 30] [2 4 60]")
}

func TestFirstErrorStopsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g tk.Gauge
		err := batch.ForEach(t.Context(), 4, batch.Range(1000), func(ctx context.Context, i int) error {
			defer g.Enter()()
			if i == 0 {
				time.Sleep(time.Second)
				return tk.ErrBoom
			}
			<-ctx.Done()
			cause := context.Cause(ctx)
			tk.Is(t, cause, context.Canceled)
			tk.IsNot(t, cause, tk.ErrBoom)
			tk.Equal(t, "cause", cause.Error(), "item 0 failed: context canceled")
			return cause
		})
		tk.Equal(t, "calls", g.Calls(), 4)
		tk.Equal(t, "account", account(err, 1000), "FIII"+strings.Repeat("N", 996))
		tk.Equal(t, "message", err.Error(), "batch: item 0: boom")
		tk.Equal(t, "Cause", tk.As[*batch.Error](t, err).Cause, batch.ErrorAt(err, 0))
		tk.Is(t, err, tk.ErrBoom)
		tk.IsNot(t, err, context.Canceled, batch.ErrInterrupted, batch.ErrNotStarted)
		tk.Is(t, batch.ErrorAt(err, 2), batch.ErrInterrupted, context.Canceled)
	})
}

func TestCutOffDownloadIsNoSuccess(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, "half")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	}))
	defer server.Close()

	halfway := make(chan struct{})
	err := batch.ForEach(t.Context(), 2, batch.Range(2), func(ctx context.Context, i int) error {
		if i == 0 {
			<-halfway
			return io.EOF
		}
		req, _ := http.NewRequestWithContext(ctx, "GET", server.URL, nil)
		resp, err := server.Client().Do(req)
		close(halfway)
		if err != nil {
			t.Error(err)
			return err
		}
		defer resp.Body.Close()
		_, err = io.ReadAll(resp.Body)
		return err
	})
	tk.Equal(t, "account", account(err, 2), "FI")
}

func TestKilledCommandIsInterrupted(t *testing.T) {
	if os.Getenv("BATCH_TEST_CHILD") != "" {
		time.Sleep(time.Minute)
		return
	}
	started := make(chan struct{})
	err := batch.ForEach(t.Context(), 2, batch.Range(2), func(ctx context.Context, i int) error {
		if i == 0 {
			<-started
			return tk.ErrBoom
		}
		cmd := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "BATCH_TEST_CHILD=1")
		tk.Is(t, cmd.Start(), nil)
		close(started)
		return cmd.Wait()
	})
	tk.Equal(t, "account", account(err, 2), "FI")
	tk.As[*exec.ExitError](t, batch.ErrorAt(err, 1))
}

func TestCallerCancels(t *testing.T) {
	for name, wrap := range map[string]func(context.Context) context.Context{
		"plain":                    func(ctx context.Context) context.Context { return ctx },
		"before the run has heard": func(ctx context.Context) context.Context { return &tk.Context{Context: ctx, Lag: tk.Forever} },
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			inner, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Second, cancel)
			outer := wrap(inner)
			err := batch.ForEach(outer, 3, batch.Range(5), func(_ context.Context, i int) error {
				<-outer.Done()
				if i == 1 {
					return nil
				}
				return outer.Err()
			})
			tk.Equal(t, "account", account(err, 5), "I.INN")
			tk.Equal(t, "Cause", tk.As[*batch.Error](t, err).Cause, context.Canceled)
		})
	}
}

func TestErrorAtTheDeadlineIsNoFailure(t *testing.T) {
	for want, lag := range map[string]time.Duration{"INN": time.Millisecond, "FFF": time.Hour} {
		tk.Bubble(t, want, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute+lag)
			defer cancel()
			start := time.Now()
			err := batch.ForEach(&tk.Context{Context: ctx, At: start.Add(time.Minute)}, 1, batch.Range(3),
				func(ctx context.Context, _ int) error {
					deadline, _ := ctx.Deadline()
					time.Sleep(time.Until(deadline)) // as a socket would
					return os.ErrDeadlineExceeded
				}, batch.ContinueOnError())
			tk.Equal(t, "account", account(err, 3), want)
			tk.Equal(t, "time", time.Since(start), time.Minute+min(lag, time.Second))
		})
	}
}

// Whether the socket or the context times out first varies, so this tries it often.
func TestSocketWithTheCallersDeadlineIsInterrupted(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0") // never answers
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	for range 100 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		err := batch.ForEach(ctx, 1, batch.Range(2), func(ctx context.Context, _ int) error {
			deadline, _ := ctx.Deadline()
			conn.SetDeadline(deadline)
			_, err := conn.Read(make([]byte, 1))
			return err
		})
		cancel()
		if got := account(err, 2); got != "IN" && got != "NN" {
			t.Fatalf("account %s: %v", got, err)
		}
		tk.Equal(t, "Cause", tk.As[*batch.Error](t, err).Cause, context.DeadlineExceeded)
	}
}

func TestDoneContextStartsNothing(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(tk.ErrBoom)
	got, err := batch.Map(ctx, 2, []int{1, 2, 3}, double)
	tk.Equal(t, "results", fmt.Sprint(got), "[0 0 0]")
	tk.Equal(t, "account", account(err, 3), "NNN")
	tk.Is(t, tk.As[*batch.Error](t, err).Cause, context.Canceled, tk.ErrBoom)
}

func TestSuccessOutweighsALateCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tk.Is(t, batch.ForEach(ctx, 1, batch.Range(3), func(_ context.Context, i int) error {
		if i == 2 {
			cancel()
		}
		return nil
	}), nil)
}

func TestPanicAfterCancellationIsNotTheCause(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := batch.ForEach(ctx, 1, batch.Range(1), func(context.Context, int) error {
		cancel()
		panic("late")
	})
	tk.Equal(t, "account", account(err, 1), "F")
	tk.Equal(t, "Cause", tk.As[*batch.Error](t, err).Cause, context.Canceled)
}

func TestRunWaitsForStragglers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := batch.ForEach(t.Context(), 2, batch.Range(2), func(_ context.Context, i int) error {
			time.Sleep([]time.Duration{time.Second, time.Hour}[i])
			return tk.ErrBoom
		})
		tk.Equal(t, "account", account(err, 2), "FI")
		tk.Equal(t, "time", time.Since(start), time.Hour)
	})
}

func TestRunLeavesNoLiveContext(t *testing.T) {
	parent := &tk.Context{Context: t.Context(), Lag: tk.Forever}
	got, _ := batch.Map(parent, 1, batch.Range(1), func(ctx context.Context, _ int) (context.Context, error) {
		tk.Equal(t, "registrations during the run", parent.Links.Load(), 1)
		return ctx, nil
	})
	tk.Over(t, got[0])
	tk.Equal(t, "registrations", parent.Links.Load(), 0)
}

func TestBodyThatIsReadAfterTheRunSaysWhyItFails(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	for _, opt := range []batch.Option{nil, batch.WithProgress(func(batch.Progress) {})} {
		responses, err := batch.Map(t.Context(), 1, []string{server.URL}, func(ctx context.Context, url string) (*http.Response, error) {
			req, _ := http.NewRequestWithContext(ctx, "GET", url, nil)
			return server.Client().Do(req)
		}, opt)
		if err != nil {
			t.Fatal(err)
		}
		_, err = io.ReadAll(responses[0].Body)
		responses[0].Body.Close()
		tk.Is(t, err, context.Canceled)
		tk.Contains(t, fmt.Sprint(err), "is over")
	}
}

func TestBadLimit(t *testing.T) {
	for _, limit := range []int{0, -3, math.MinInt} {
		got, err := batch.Map(t.Context(), limit, []int{1, 2}, double)
		tk.Is(t, err, batch.ErrInvalidLimit)
		tk.Equal(t, "message", err.Error(), fmt.Sprint("batch: limit must be at least 1, got ", limit))
		tk.Equal(t, "results", fmt.Sprint(got), "[0 0]")
	}
}

func TestEmptyInputAlwaysSucceeds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, limit := range []int{-1, 0, 1} {
		got, err := batch.Map(ctx, limit, nil, double)
		tk.Is(t, err, nil)
		tk.Equal(t, "results", len(got), 0)
	}
}

func TestAllocationsDoNotGrowWithItems(t *testing.T) {
	ctx := t.Context()
	for _, n := range []int{8, 50_000} {
		for _, limit := range []int{1, 4} {
			items := batch.Range(n)
			got := testing.AllocsPerRun(10, func() { batch.Map(ctx, limit, items, double) })
			if got > float64(8+limit) {
				t.Errorf("%d items at limit %d: %v allocations", n, limit, got)
			}
		}
	}
}

// TestRandomSchedules checks the account of a run against what its calls did.
func TestRandomSchedules(t *testing.T) {
	const notCalled, succeeded, erred, panicked = 0, 1, 2, 3
	for seed := range uint64(1500) {
		rng := rand.New(rand.NewPCG(seed, 0))
		n, limit, cancelAt := rng.IntN(40), 1+rng.IntN(8), rng.IntN(120)
		keepGoing, watched := rng.IntN(2) == 0, rng.IntN(2) == 0
		var opts []batch.Option
		if keepGoing {
			opts = append(opts, batch.ContinueOnError())
		}
		reports := make([]int, n)
		if watched {
			opts = append(opts, batch.WithProgress(func(p batch.Progress) { reports[p.Index]++ }))
		}

		var g tk.Gauge
		var late atomic.Int64
		did := make([]int, n)
		ctx, cancel := context.WithCancel(t.Context())
		got, err := batch.Map(ctx, limit, batch.Range(n), func(inner context.Context, i int) (int, error) {
			defer g.Enter()()
			if inner.Err() != nil {
				late.Add(1)
			}
			rng := rand.New(rand.NewPCG(seed, uint64(i+1)))
			tk.Jitter(rng)
			if i == cancelAt {
				cancel()
			}
			did[i] = panicked
			switch rng.IntN(60) {
			case 0:
				panic(i)
			case 1:
				runtime.Goexit()
			case 2, 3:
				did[i] = erred
				return i + 1, tk.ErrBoom
			}
			did[i] = succeeded
			return i + 1, nil
		}, opts...)
		cancel()

		acc := account(err, n)
		check := func(ok bool, what string) {
			if !ok {
				t.Fatalf("seed %d: %s: account %s, calls %v, error %v", seed, what, acc, did, err)
			}
		}
		check(g.Peak() <= limit && g.Now() == 0, "bound and join")
		check(late.Load() < int64(limit), "only a call that was already claimed starts after the stop")
		check(len(strings.TrimRight(acc, "N")) == g.Calls(), "the started items are a prefix")
		check((err == nil) == (acc == strings.Repeat(".", n)), "verdict")
		for i, d := range did {
			check(strings.Contains([]string{notCalled: "N", succeeded: ".", erred: "FI", panicked: "F"}[d], acc[i:i+1]), "outcome")
			check((got[i] == i+1) == (d == succeeded || d == erred), "result")
			check(!watched || (reports[i] == 1) == (acc[i] == '.' || acc[i] == 'F'), "report")
		}
		if err == nil {
			continue
		}
		e := tk.As[*batch.Error](t, err)
		check(len(e.Failures) == strings.Count(acc, "F"), "failures")
		switch cause := e.Cause.(type) {
		case nil:
			check(keepGoing && !strings.ContainsAny(acc, "IN"), "no cause")
		case *batch.ItemError:
			check(!keepGoing && slices.Contains(e.Failures, cause), "a failure as the cause")
		default:
			check(cause == context.Canceled && cancelAt < g.Calls(), "the caller as the cause")
		}
	}
}

func BenchmarkMap(b *testing.B) {
	for _, c := range []struct{ n, limit int }{{8, 4}, {50_000, 4}, {500_000, 4}, {1000, 1000}} {
		b.Run(fmt.Sprintf("items=%d/limit=%d", c.n, c.limit), func(b *testing.B) {
			items := batch.Range(c.n)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := batch.Map(b.Context(), c.limit, items, double); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
