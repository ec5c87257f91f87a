package batch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

func TestContinueOnErrorKeepsFullStrength(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps := []func() error{explode, exit, returns(tk.ErrBoom), returns(nil)}
		var g tk.Gauge
		start := time.Now()
		err := batch.ForEach(t.Context(), 3, tk.Ints(12), func(ctx context.Context, i int) error {
			defer g.Enter()()
			tk.Is(t, tk.Sleep(ctx, time.Second), nil)
			return steps[i%4]()
		}, batch.ContinueOnError())
		tk.Equal(t, "account", account(err, 12), "FFF.FFF.FFF.")
		tk.Equal(t, "Cause", tk.As[*batch.Error](t, err).Cause, nil)
		tk.Equal(t, "peak", g.Peak(), 3)
		tk.Equal(t, "time", time.Since(start), 4*time.Second)
	})
}

func TestContinueOnErrorStopsForTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		err := batch.ForEach(ctx, 1, tk.Ints(4), func(ctx context.Context, _ int) error {
			tk.Sleep(ctx, time.Second)
			return tk.ErrBoom
		}, batch.ContinueOnError())
		tk.Equal(t, "account", account(err, 4), "FFIN")
		tk.Equal(t, "message", err.Error(), "batch: context deadline exceeded; item 0: boom (and 1 more failed)")
	})
}

func TestProgressReportsSuccessesAndFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		caller := tk.Goroutine()
		inTurn(batch.WithProgress(func(p batch.Progress) {
			tk.Equal(t, "goroutine", tk.Goroutine(), caller)
			if e, ok := p.Err.(*batch.PanicError); ok {
				p.Err = fmt.Errorf("panic %v", e.Value)
			}
			got = append(got, fmt.Sprint(p))
		}), returns(nil), returns(tk.ErrBoom), returns(io.EOF), explode, returns(nil))
		tk.Equal(t, "reports", fmt.Sprint(got), "[{1 0 5 0 <nil>} {2 1 5 1 boom} {3 2 5 3 panic kaboom} {4 2 5 4 <nil>}]")
	})
}

func TestSlowReportSlowsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g tk.Gauge
		batch.ForEach(t.Context(), 4, tk.Ints(50), func(context.Context, int) error {
			defer g.Enter()()
			return nil
		}, batch.WithProgress(func(p batch.Progress) {
			time.Sleep(time.Second)
			tk.Equal(t, "calls", g.Calls(), min(p.Done+4, 50))
		}))
		tk.Equal(t, "calls", g.Calls(), 50)
	})
}

func TestSlowReportDoesNotDelayTheStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := batch.ForEach(t.Context(), 3, tk.Ints(3), func(ctx context.Context, i int) error {
			switch i {
			case 0:
				return nil
			case 1:
				time.Sleep(time.Second)
				return tk.ErrBoom
			}
			<-ctx.Done()
			tk.Equal(t, "time of the stop", time.Since(start), time.Second)
			return ctx.Err()
		}, batch.WithProgress(func(batch.Progress) { time.Sleep(time.Hour) }))
		tk.Equal(t, "account", account(err, 3), ".FI")
	})
}

func TestAbortedReportReachesTheCallerAfterTheJoin(t *testing.T) {
	for want, abort := range map[any]func(){"kaboom": func() { explode() }, nil: runtime.Goexit} {
		tk.Bubble(t, fmt.Sprint(want), func(t *testing.T) {
			var g tk.Gauge
			start := time.Now()
			left := make(chan any)
			go func() {
				defer func() { left <- recover() }()
				batch.ForEach(t.Context(), 3, tk.Ints(100), func(ctx context.Context, i int) error {
					defer g.Enter()()
					if i > 0 {
						<-ctx.Done()
					}
					time.Sleep(time.Second)
					return nil
				}, batch.WithProgress(func(batch.Progress) { abort() }))
				t.Error("ForEach returned")
			}()
			tk.Equal(t, "recovered", <-left, want)
			tk.Equal(t, "calls still running", g.Now(), 0)
			tk.Equal(t, "time", time.Since(start), 2*time.Second)
		})
	}
}

func TestLaterOptionWins(t *testing.T) {
	var heard string
	say := func(s string) batch.Option { return batch.WithProgress(func(batch.Progress) { heard += s }) }
	for want, opts := range map[string][]batch.Option{
		"a": {nil, say("a"), nil},
		"b": {say("a"), say("b")},
		"":  {say("a"), batch.WithProgress(nil)},
	} {
		heard = ""
		_, err := batch.Map(t.Context(), 1, tk.Ints(1), double, opts...)
		tk.Is(t, err, nil)
		tk.Equal(t, "heard", heard, want)
	}
}

func TestOptionIsReusable(t *testing.T) {
	keepGoing := batch.ContinueOnError()
	tk.Is(t, batch.ForEach(t.Context(), 8, tk.Ints(64), func(ctx context.Context, _ int) error {
		err := batch.ForEach(ctx, 1, tk.Ints(2), func(context.Context, int) error { return tk.ErrBoom }, keepGoing)
		if got := account(err, 2); got != "FF" {
			return errors.New(got)
		}
		return nil
	}), nil)
}
