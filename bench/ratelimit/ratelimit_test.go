package ratelimit

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

func TestLimiterPacesEveryAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := rate.NewLimiter(rate.Every(10*time.Second), 1)
		var times []time.Duration
		start := time.Now()
		note := func() { times = append(times, time.Since(start).Round(time.Millisecond)) }
		batch.ForEach(t.Context(), 1, batch.Range(1), func(ctx context.Context, _ int) error {
			note()
			defer note()
			return tk.Sleep(ctx, time.Hour)
		}, batch.WithTimeout(time.Second), batch.WithRateLimit(limiter.Wait), batch.WithRetry(batch.Backoff(3, 0, 0)))
		tk.Equal(t, "starts and ends", fmt.Sprint(times), "[0s 1s 10s 11s 20s 21s]")
	})
}

func TestWorkThatFitsBeforeTheDeadlineRuns(t *testing.T) {
	for _, c := range []struct {
		name     string
		runs     int
		opt      batch.Option
		patience time.Duration // of a wait with a timeout of its own
	}{
		{name: "one run", runs: 1},
		{name: "continue on error", runs: 1, opt: batch.ContinueOnError()},
		{name: "runs that share the limiter", runs: 5},
		{name: "a wait with a later deadline", runs: 1, patience: time.Minute},
	} {
		tk.Bubble(t, c.name, func(t *testing.T) {
			limiter := rate.NewLimiter(20, 1)
			ctx, cancel := context.WithTimeout(t.Context(), 520*time.Millisecond)
			defer cancel()
			wait := limiter.Wait
			if c.patience > 0 {
				wait = waitAtMost(c.patience, limiter)
			}
			start := time.Now()
			var calls tk.Gauge
			var runs sync.WaitGroup
			for range c.runs {
				runs.Go(func() {
					err := batch.ForEach(ctx, 20, batch.Range(1000), func(ctx context.Context, _ int) error {
						if err := tk.Sleep(ctx, 10*time.Millisecond); err != nil {
							return err
						}
						calls.Enter()()
						return nil
					}, batch.WithRateLimit(wait), c.opt)
					tk.Equal(t, "message", fmt.Sprint(err), "batch: context deadline exceeded")
				})
			}
			runs.Wait()
			tk.Equal(t, "successes", calls.Calls(), 11)
			tk.Equal(t, "time", time.Since(start), 520*time.Millisecond)

			tk.Is(t, limiter.Wait(t.Context()), nil)
			tk.Equal(t, "time of the next turn", time.Since(start).Round(time.Millisecond), 550*time.Millisecond)
		})
	}
}

func waitAtMost(d time.Duration, limiter *rate.Limiter) func(context.Context) error {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		return limiter.Wait(ctx)
	}
}

func TestRefusalAboutAnEarlierDeadlineFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		start := time.Now()
		wait := waitAtMost(time.Second, rate.NewLimiter(rate.Every(time.Minute), 1))
		err := batch.ForEach(ctx, 1, []time.Duration{0, 0}, tk.Sleep, batch.WithRateLimit(wait))
		tk.Equal(t, "message", fmt.Sprint(err), "batch: item 1: rate limit: rate: Wait(n=1) would exceed context deadline")
		tk.Equal(t, "time", time.Since(start), 0)
	})
}

// A server gets twice the requests that its limiter allows, each with a deadline.
func TestOverloadWastesNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bare, wrapped := rate.NewLimiter(10, 1), rate.NewLimiter(10, 1)
		var want, got tk.Gauge
		var requests sync.WaitGroup
		for range 600 {
			requests.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 520*time.Millisecond)
				defer cancel()
				batch.ForEach(ctx, 2, []bool{true, false}, func(ctx context.Context, isBare bool) error {
					if isBare {
						if bare.Wait(ctx) == nil {
							want.Enter()()
						}
						return nil
					}
					_, err := batch.Wrap(func(context.Context, int) (int, error) { got.Enter()(); return 0, nil },
						batch.WithRateLimit(wrapped.Wait))(ctx, 0)
					return err
				})
			})
			time.Sleep(50 * time.Millisecond)
		}
		requests.Wait()
		tk.Equal(t, "requests served", got.Calls(), want.Calls())
		tk.Equal(t, "tokens", wrapped.Tokens(), bare.Tokens())
	})
}

func TestLimitersOwnErrorFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		start := time.Now()
		err := batch.ForEach(ctx, 1, []time.Duration{time.Second}, tk.Sleep, batch.WithRateLimit(rate.NewLimiter(20, 0).Wait))
		tk.Equal(t, "message", fmt.Sprint(err), "batch: item 0: rate limit: rate: Wait(n=1) exceeds limiter's burst 0")
		tk.Equal(t, "time", time.Since(start), 0)
	})
}
