package stream_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/stream"
)

// pool runs the steps that are in jobs.
func pool(ctx context.Context, limit int, jobs chan int, g *tk.Gauge, steps ...step) error {
	return stream.ForEach(ctx, limit, stream.FromChan(jobs), func(ctx context.Context, i int) error {
		_, err := script(g, steps...)(ctx, i)
		return err
	})
}

func filled(n int) chan int {
	jobs := make(chan int, n)
	for i := range n {
		jobs <- i
	}
	close(jobs)
	return jobs
}

func TestForEachLeavesTheRestInTheChannel(t *testing.T) {
	for name, act := range map[string]func() error{"error": boom, "panic": explode, "Goexit": exit} {
		tk.Bubble(t, name, func(t *testing.T) {
			var g tk.Gauge
			jobs, start := filled(100), time.Now()
			err := pool(t.Context(), 3, jobs, &g, step{999, nil}, step{1, nil}, step{999, nil}, step{1, act})
			tk.Equal(t, "Index", err.(*batch.ItemError).Index, 3)
			tk.Equal(t, "calls, those running, and jobs left", fmt.Sprint(g.Calls(), g.Now(), len(jobs)), "4 0 96")
			tk.Equal(t, "time", time.Since(start), 2*time.Second)
		})
	}
}

func TestForEachCallsFnOnEveryItemThatItTakes(t *testing.T) {
	for _, limit := range []int{1, 8, 64, math.MaxInt} {
		for range 50 {
			var g tk.Gauge
			jobs, steps := filled(200), slices.Repeat([]step{{999, nil}}, 200)
			steps[0] = step{0, boom}
			tk.Is(t, pool(t.Context(), limit, jobs, &g, steps...), tk.ErrBoom)
			tk.Equal(t, "calls and jobs left", g.Calls()+len(jobs), 200)
			tk.AtMost(t, "calls", g.Calls(), limit)
		}
	}
}

func TestForEachReturnsThePanicOfASibling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := pool(t.Context(), 3, filled(3), new(tk.Gauge), step{1, boom}, step{999, explode}, step{999, nil})
		tk.Equal(t, "Index", tk.As[*batch.ItemError](t, err).Index, 0)
		tk.Equal(t, "Value", tk.As[*batch.PanicError](t, err).Value, "kaboom")
		tk.IsNot(t, err, context.Canceled)
	})
}

func TestForEachKeepsItsLimitWithYieldFromManyGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g tk.Gauge
		tk.Is(t, stream.ForEach(t.Context(), 3, crowd, func(ctx context.Context, _ int) error {
			defer g.Enter()()
			return tk.Sleep(ctx, time.Second)
		}), nil)
		tk.Equal(t, "calls and peak", fmt.Sprint(g.Calls(), g.Peak()), "800 3")
	})
}

func TestPoolsShareAChannel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		jobs, start := filled(20), time.Now()
		var gauges [2]tk.Gauge
		var pools sync.WaitGroup
		for i := range gauges {
			pools.Go(func() {
				tk.Is(t, pool(t.Context(), 2+i, jobs, &gauges[i], slices.Repeat([]step{{1, nil}}, 20)...), nil)
			})
		}
		pools.Wait()
		tk.Equal(t, "calls", fmt.Sprint(gauges[0].Calls(), gauges[1].Calls()), "8 12")
		tk.Equal(t, "time", time.Since(start), 4*time.Second)
	})
}

func TestForEachEndsWithItsContextOrABadLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, io.EOF)
		defer cancel()
		jobs := filled(5)
		tk.Is(t, pool(ctx, 0, jobs, nil), batch.ErrInvalidLimit)
		tk.Is(t, pool(ctx, 2, jobs, new(tk.Gauge), step{9, boom}, step{9, boom}), context.DeadlineExceeded, io.EOF)
		tk.Equal(t, "jobs left", len(jobs), 3)
	})
}

func TestStoppingOnlyTheSourceLetsCallsFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := stream.ForEach(t.Context(), 4, arrivals(3, boom, 1, 2), func(ctx context.Context, _ int) error {
			return tk.Sleep(ctx, time.Minute)
		})
		tk.Equal(t, "error", err, tk.ErrBoom)
		tk.Equal(t, "time", time.Since(start), time.Minute+2*time.Second)
	})
}

func TestCallThatWatchesTheCallersContextNeverReachesForEach(t *testing.T) {
	for name, between := range map[string]func(stream.Source[outcome]) stream.Source[outcome]{
		"directly": func(s stream.Source[outcome]) stream.Source[outcome] { return s },
		"a loop":   looping[outcome],
		"an Until": func(s stream.Source[outcome]) stream.Source[outcome] { return s.Until(context.Background()) },
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			ctx := after(t, time.Second)
			var g tk.Gauge
			events := stream.TryMap(1, upTo(5, nil), func(context.Context, int) (int, error) {
				defer g.Enter()()
				<-ctx.Done()
				return 0, ctx.Err()
			})
			err := stream.ForEach(&tk.Context{Context: ctx, Lag: time.Second}, 2, between(events), func(_ context.Context, r outcome) error {
				t.Errorf("%v was delivered", r)
				return nil
			})
			tk.Is(t, err, context.DeadlineExceeded)
			tk.Equal(t, "calls", g.Calls(), 1)
		})
	}
}

func TestForEachCallsFnOnAnItemThatComesAfterTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g tk.Gauge
		src := func(ctx context.Context, yield func(int) bool) error {
			yield(0)
			time.Sleep(time.Hour)
			tk.Equal(t, "yield", yield(1), false)
			return nil
		}
		tk.Is(t, stream.ForEach(t.Context(), 2, src, func(context.Context, int) error {
			defer g.Enter()()
			time.Sleep(time.Second)
			return tk.ErrBoom
		}), tk.ErrBoom)
		tk.Equal(t, "calls", g.Calls(), 2)
	})
}
