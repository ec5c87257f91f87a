package queue_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

// A tally counts the attempts that have ended.
type tally struct{ successes, refusals atomic.Int64 }

// counting returns fn, with its attempts counted.
func (c *tally) counting(fn work) work {
	return func(ctx context.Context) error {
		err := fn(ctx)
		if err == nil {
			c.successes.Add(1)
		} else {
			c.refusals.Add(1)
		}
		return err
	}
}

// keepBusy has 100 callers call fn through q, with retries, until stop is called.
func keepBusy(t *testing.T, q *queue.Queue, fn work) (ended *tally, stop func()) {
	ended, q = new(tally), q.WithRetry(batch.Backoff(math.MaxInt, 10*time.Millisecond, time.Second))
	ctx, cancel := context.WithCancel(t.Context())
	attempt := ended.counting(fn)
	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() {
			for ctx.Err() == nil {
				q.Do(ctx, attempt)
			}
		})
	}
	return ended, func() { cancel(); callers.Wait() }
}

// during returns the successes of the time to come, and the share of its attempts that are refused.
func (c *tally) during(d time.Duration) (successes int64, refused float64) {
	successes, refusals := -c.successes.Load(), -c.refusals.Load()
	time.Sleep(d)
	successes, refusals = successes+c.successes.Load(), refusals+c.refusals.Load()
	return successes, float64(refusals) / float64(successes+refusals)
}

// refusingIf returns work that takes that long, unless it is refused. One call at a time asks refuse.
func refusingIf(latency time.Duration, refuse func() bool) work {
	var mu sync.Mutex
	return func(context.Context) error {
		mu.Lock()
		refused := refuse()
		if mu.Unlock(); refused {
			time.Sleep(time.Millisecond)
			return errBusy
		}
		time.Sleep(latency)
		return nil
	}
}

func TestLongCallDoesNotKeepTheLimitDownAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(50).WithAdaptiveLimit(isBusy)
		var down atomic.Bool
		ended, stop := keepBusy(t, q, refusingIf(100*time.Millisecond, down.Load))
		time.Sleep(5 * time.Second)
		long := submit(t.Context(), q, sleep(time.Hour))
		time.Sleep(time.Second)
		down.Store(true)
		time.Sleep(2 * time.Second)
		down.Store(false)
		successes, _ := ended.during(10 * time.Second)
		tk.AtLeast(t, "successes, of the 4,900 that there is room for", successes, 3500)
		stop()
		long.Wait(t.Context())
	})
}

func TestWithoutOutcomesOneMoreCallStartsAfterEverLongerWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(4).WithAdaptiveLimit(isBusy)
		for range 5 {
			submit(t.Context(), q, sleep(time.Hour))
		}
		var running []int
		for time.Sleep(time.Second); len(running) < 9; time.Sleep(2 * time.Second) {
			running = append(running, q.Stats().Running)
		}
		tk.EqualSlices(t, "running, every two seconds", running, []int{1, 2, 2, 3, 3, 3, 3, 4, 4})
		time.Sleep(time.Minute)
		tk.Equal(t, "stats at the ceiling", q.Stats(), queue.Stats{Limit: 4, Running: 4, Waiting: 1})
		tk.Is(t, q.Wait(t.Context()), nil)
	})
}

func TestStallMakesRoomForAHeavyCallOfAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(1000)
		key := queue.PerKey[int](q.WithAdaptiveLimit(isBusy), 1000)
		submit(t.Context(), key(0), sleep(time.Hour))
		start := time.Now()
		tk.Is(t, key(1).WithWeight(500).Do(t.Context(), nothing), nil)
		tk.Equal(t, "wait", time.Since(start), 2*time.Second)
		tk.Is(t, q.Wait(t.Context()), nil)
	})
}

func TestPauseIsNoStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(50).WithAdaptiveLimit(isBusy)
		submit(t.Context(), q, sleep(time.Hour))
		submit(t.Context(), q, nothing)
		resume := q.Pause()
		time.Sleep(time.Minute)
		limitWithin(t, q, 1, 1)
		resume()
		tk.Is(t, q.Wait(t.Context()), nil)
	})
}

func TestRefusalsByChanceDoNotHoldTheLimitDown(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			successesOf := func(q *queue.Queue) float64 {
				ended, stop := keepBusy(t, q, refusingIf(100*time.Millisecond, func() bool { return rng.Float64() < 0.3 }))
				defer stop()
				successes, _ := ended.during(20 * time.Second)
				return float64(successes)
			}
			share := successesOf(queue.New(50).WithAdaptiveLimit(isBusy)) / successesOf(queue.New(50))
			tk.AtLeast(t, "share of a fixed limit's successes", share, 0.85)
		})
	}
}

func TestFirstCacheHitsDoNotHoldTheLimitDown(t *testing.T) {
	for _, hits := range []int{2, 20, 200} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int64
			took := timeBacklog(t, queue.New(50).WithAdaptiveLimit(isBusy), hits+1000, func(context.Context) error {
				if n := calls.Add(1); n <= int64(hits) {
					time.Sleep(2 * time.Millisecond)
				} else {
					time.Sleep(time.Duration(400+n*n%201) * time.Millisecond)
				}
				return nil
			})
			tk.AtMost(t, "time for 20 rounds of about 500 ms", took, 13*time.Second)
		})
	}
}

func TestOneSlowSuccessOpensNoLongGaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(50).WithAdaptiveLimit(isBusy)
		var g tk.Gauge
		fn := refusingIf(10*time.Millisecond, func() bool { return g.Now() > 3 })
		ended, stop := keepBusy(t, q, func(ctx context.Context) error { defer g.Enter()(); return fn(ctx) })
		defer stop()
		time.Sleep(time.Second)
		tk.Is(t, q.Do(t.Context(), sleep(20*time.Second)), nil)
		successes, _ := ended.during(time.Second)
		tk.AtLeast(t, "successes, of the 300 that there is room for", successes, 240)
	})
}

// tokenBucket returns work that takes that long, and is refused above that rate for each second.
func tokenBucket(latency time.Duration, rate, burst float64) work {
	tokens, filled := burst, time.Now()
	return refusingIf(latency, func() bool {
		tokens, filled = min(tokens+rate*time.Since(filled).Seconds(), burst), time.Now()
		if tokens < 1 {
			return true
		}
		tokens--
		return false
	})
}

// Calls of one length end together, and so start together unless they are spread.
func TestTokenBucketIsUsedUpWithFewRefusals(t *testing.T) {
	for _, latency := range []time.Duration{time.Millisecond, 2 * time.Millisecond, 5 * time.Millisecond, 20 * time.Millisecond, 50 * time.Millisecond, 200 * time.Millisecond} {
		for _, burst := range []float64{5, 12, 25} {
			tk.Bubble(t, fmt.Sprint(latency, " burst ", burst), func(t *testing.T) {
				ended, stop := keepBusy(t, queue.New(256).WithAdaptiveLimit(isBusy), tokenBucket(latency, 300, burst))
				defer stop()
				successes, refused := ended.during(20 * time.Second)
				tk.AtLeast(t, "successes, of the 6,000 that it allows", successes, 5100)
				tk.AtMost(t, "share refused", refused, 0.2)
			})
		}
	}
}

func TestLongCallDoesNotShutOutCallsThatCannotWait(t *testing.T) {
	for name, maxWaiting := range map[string]int{"no line": 0, "short deadlines": 10} {
		tk.Bubble(t, name, func(t *testing.T) {
			q := queue.New(50).WithAdaptiveLimit(isBusy).WithMaxWaiting(maxWaiting)
			submit(t.Context(), q, sleep(time.Hour))
			successes := 0
			for range 10 {
				ctx, cancel := context.WithTimeout(t.Context(), 600*time.Millisecond)
				if q.Do(ctx, nothing) == nil {
					successes++
				}
				<-ctx.Done()
				cancel()
				time.Sleep(300 * time.Millisecond)
			}
			tk.AtLeast(t, "successes, of the 7 calls after the first two seconds", successes, 7)
			tk.Is(t, q.Wait(t.Context()), nil)
		})
	}
}

func TestOutageBeforeAnyBacklogDoesNotSlowTheRise(t *testing.T) {
	for _, length := range []time.Duration{100 * time.Millisecond, 2 * time.Second, 20 * time.Second} {
		for _, before := range []int{0, 1, 30} {
			tk.Bubble(t, fmt.Sprint(length, " after ", before, " successes"), func(t *testing.T) {
				q := queue.New(50).WithAdaptiveLimit(isBusy)
				for range before {
					tk.Is(t, q.Do(t.Context(), sleep(time.Second)), nil)
				}
				back := time.Now().Add(length)
				ended, stop := keepBusy(t, q, refusingIf(time.Second, func() bool { return time.Now().Before(back) }))
				defer stop()
				time.Sleep(time.Until(back) + time.Second) // the last gap of the outage may last that long
				successes, _ := ended.during(20 * time.Second)
				tk.AtLeast(t, "successes, of the 1,000 that there is room for", successes, 500)
			})
		}
	}
}

func TestCallsTooHeavyForTheCeilingDoNotHideAStall(t *testing.T) {
	for name, maxWaiting := range map[string]int{"no line": 0, "short deadlines": 10} {
		tk.Bubble(t, name, func(t *testing.T) {
			q := queue.New(50).WithAdaptiveLimit(isBusy).WithMaxWaiting(maxWaiting)
			submit(t.Context(), q, sleep(time.Hour))
			try := func(weight int) error {
				ctx, cancel := context.WithTimeout(t.Context(), 350*time.Millisecond)
				defer cancel()
				err := q.WithWeight(weight).Do(ctx, nothing)
				<-ctx.Done()
				return err
			}
			for range 3 {
				tk.Is(t, try(1), queue.ErrDropped)
				tk.Is(t, try(50), queue.ErrDropped)
			}
			tk.Is(t, try(1), nil)
			tk.Is(t, q.Wait(t.Context()), nil)
		})
	}
}

func TestOutagesOfAQuietPastDoNotSlowTheRise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(50).WithAdaptiveLimit(isBusy)
		for range 12 {
			for range 20 {
				tk.Is(t, q.Do(t.Context(), func(context.Context) error { return errBusy }), errBusy)
			}
			for range 100 {
				tk.Is(t, q.Do(t.Context(), sleep(time.Second)), nil)
			}
		}
		ended, stop := keepBusy(t, q, sleep(time.Second))
		defer stop()
		successes, _ := ended.during(20 * time.Second)
		tk.AtLeast(t, "successes, of the 1,000 that there is room for", successes, 500)
	})
}
