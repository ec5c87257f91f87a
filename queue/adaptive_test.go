package queue_test

import (
	"context"
	"errors"
	"io"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

var errBusy = errors.New("503")

func isBusy(err error) bool { return errors.Is(err, errBusy) }

// backEnd returns work that takes 100 ms, and is refused above that many at once.
func backEnd(capacity int64) work {
	var running atomic.Int64
	return func(context.Context) error {
		if running.Add(1) > capacity {
			running.Add(-1)
			time.Sleep(time.Millisecond)
			return errBusy
		}
		defer running.Add(-1)
		time.Sleep(100 * time.Millisecond)
		return nil
	}
}

// load makes n calls from 100 callers, who retry until they succeed.
func load(t *testing.T, q *queue.Queue, n int, fn work) {
	q = q.WithRetry(batch.Backoff(math.MaxInt, time.Millisecond, time.Second))
	tk.Is(t, batch.ForEach(t.Context(), 100, batch.Range(n), func(ctx context.Context, _ int) error { return q.Do(ctx, fn) }), nil)
}

func limitWithin(t *testing.T, q *queue.Queue, low, high int) {
	t.Helper()
	if limit := q.Stats().Limit; limit < low || limit > high {
		t.Errorf("limit = %d, want %d to %d", limit, low, high)
	}
}

func TestAdaptiveLimitStartsLowAndRisesToItsCeiling(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(5)
		l.add(q.WithAdaptiveLimit(isBusy), "a", "b", "c", "d", "e", "f", "g", "h", "i", "j")
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Running: 1, Waiting: 9})
		l.expect("a@0 b@1 c@1 d@1 e@2 f@2 g@2 h@2 i@2 j@3")
		limitWithin(t, q, 5, 5)
	})
}

func TestFirstAdaptiveCallDoesNotWaitForThoseThatRun(t *testing.T) {
	for _, weight := range []int{1, 3, 7, 49} {
		synctest.Test(t, func(t *testing.T) {
			q := queue.New(320)
			for range 5 {
				submit(t.Context(), q, sleep(time.Hour))
			}
			start := time.Now()
			tk.Is(t, q.WithWeight(weight).WithAdaptiveLimit(isBusy).Do(t.Context(), nothing), nil)
			tk.Equal(t, "wait", time.Since(start), 0)
			limitWithin(t, q, 5+weight, 5+weight)
			tk.Is(t, q.Wait(t.Context()), nil)
		})
	}
}

// noBurst returns work that takes 100 ms, and is refused within that gap of the last start it took.
func noBurst(gap time.Duration, refusals *atomic.Int64) work {
	var mu sync.Mutex
	var next time.Time
	return func(context.Context) error {
		mu.Lock()
		early := time.Now().Before(next)
		if !early {
			next = time.Now().Add(gap)
		}
		mu.Unlock()
		if early {
			refusals.Add(1)
			time.Sleep(time.Millisecond)
			return errBusy
		}
		time.Sleep(100 * time.Millisecond)
		return nil
	}
}

func TestStartsAreSpreadForARateLimitWithNoBurst(t *testing.T) {
	for _, gap := range []time.Duration{5 * time.Millisecond, 300 * time.Millisecond} {
		tk.Bubble(t, gap.String(), func(t *testing.T) {
			const calls = 3000
			var refusals atomic.Int64
			key := queue.PerKey[int](queue.New(500), 200)
			start := time.Now()
			load(t, key(0).WithAdaptiveLimit(isBusy), calls, noBurst(gap, &refusals))
			if share := float64(calls*gap) / float64(time.Since(start)); share < 0.7 || refusals.Load() > calls/3 {
				t.Errorf("reached %.2f of the rate, with %d refusals", share, refusals.Load())
			}
		})
	}
}

func TestStartsAreSpreadWithNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(64).WithAdaptiveLimit(isBusy).WithMaxWaiting(0)
		fn := noBurst(10*time.Millisecond, new(atomic.Int64))
		for range 5000 {
			submit(t.Context(), q, fn)
			time.Sleep(time.Millisecond)
		}
		tk.Is(t, q.Wait(t.Context()), nil)
		limitWithin(t, q, 6, 12)
	})
}

func TestCallThatWaitsOnlyForAGapRaisesTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(64_000).WithWeight(1000).WithAdaptiveLimit(isBusy)
		load(t, q, 200, backEnd(2)) // so low a limit has its starts spread
		before := q.Stats().Limit
		for range 2 {
			submit(t.Context(), q, sleep(time.Millisecond)) // the first ends before the second may start
		}
		tk.Is(t, q.Wait(t.Context()), nil)
		limitWithin(t, q, before+1, 4000)
	})
}

func TestSetLimitMovesTheCeiling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(20).WithAdaptiveLimit(isBusy)
		load(t, q, 200, backEnd(1000))
		q.SetLimit(3)
		limitWithin(t, q, 3, 3)
		q.SetLimit(math.MaxInt)
		limitWithin(t, q, 3, 3)
		load(t, q, 1000, backEnd(1000))
		limitWithin(t, q, 99, 110) // there are only 100 callers
	})
}

func TestEachKeyFindsItsOwnLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(500)
		key := queue.PerKey[int](q, 64)
		batch.ForEach(t.Context(), 2, []int{4, 30}, func(_ context.Context, n int) error {
			load(t, key(n).WithAdaptiveLimit(isBusy), 200*n, backEnd(int64(n)))
			limitWithin(t, key(n), n*3/4, n+2)
			return nil
		})
		limitWithin(t, q, 500, 500)
	})
}

func TestQueueAdaptsAboveItsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(500)
		key := queue.PerKey[int](q.WithAdaptiveLimit(isBusy), 64)
		load(t, key(0), 2000, backEnd(10))
		limitWithin(t, q, 8, 12)
		limitWithin(t, key(0), 64, 64)
	})
}

func TestAdaptiveLimitCountsInSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const mb = 1 << 20
		q := queue.New(1000 * mb).WithWeight(mb).WithAdaptiveLimit(isBusy)
		load(t, q, 2000, backEnd(10))
		limitWithin(t, q, 8*mb, 12*mb)
	})
}

func TestOneHugeCallHardlyMovesTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(100_000).WithAdaptiveLimit(isBusy)
		load(t, q, 2000, backEnd(40))
		before := q.Stats().Limit
		for range 2 {
			q.WithWeight(10_000).Do(t.Context(), func(context.Context) error { return errBusy })
		}
		limitWithin(t, q, 1, before)
		q.WithWeight(10_000).Do(t.Context(), nothing)
		limitWithin(t, q, 1, before*11/10)
	})
}

func TestLastingChangeOfWeightIsLearnt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(100_000).WithAdaptiveLimit(isBusy)
		for _, weight := range []int{1, 1000, 1} {
			load(t, q.WithWeight(weight), 4000, backEnd(20))
			limitWithin(t, q, 12*weight, 25*weight)
		}
	})
}

func TestAdaptiveLimitRisesWithNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(64).WithAdaptiveLimit(isBusy).WithMaxWaiting(0)
		for range 1000 {
			submit(t.Context(), q, sleep(95*time.Millisecond))
			time.Sleep(10 * time.Millisecond)
		}
		tk.Is(t, q.Wait(t.Context()), nil)
		limitWithin(t, q, 10, 20)
		tk.Equal(t, "few were refused", q.Stats().Dropped < 50, true)
	})
}

func TestRefusalOfACallAboveTheCeilingRaisesNothing(t *testing.T) {
	q := queue.New(64).WithAdaptiveLimit(isBusy)
	for range 20 {
		q.Do(t.Context(), func(ctx context.Context) error {
			tk.Is(t, q.WithWeight(65).WithMaxWaiting(0).Do(ctx, nothing), queue.ErrFull)
			return nil
		})
	}
	limitWithin(t, q, 1, 1)
}

// slowerAboveTen returns work that takes about 100 ms, and longer in proportion to a load above 10.
func slowerAboveTen() work {
	var g tk.Gauge
	return func(context.Context) error {
		defer g.Enter()()
		time.Sleep(time.Duration(max(g.Now(), 10)*(7+g.Calls()%7)) * time.Millisecond)
		return nil
	}
}

func TestLimitFallsWhenCallsOnlyGetSlower(t *testing.T) {
	for name, drive := range map[string]func(*testing.T, *queue.Queue, work){
		"a long line": func(t *testing.T, q *queue.Queue, fn work) { load(t, q, 3000, fn) },
		"one backlog after another": func(t *testing.T, q *queue.Queue, fn work) {
			for range 10 {
				timeBacklog(t, q, 500, fn)
			}
		},
		"few callers": func(t *testing.T, q *queue.Queue, fn work) {
			batch.ForEach(t.Context(), 40, batch.Range(3000), func(ctx context.Context, _ int) error { return q.Do(ctx, fn) })
		},
		"no line": func(t *testing.T, q *queue.Queue, fn work) {
			for range 5000 {
				submit(t.Context(), q.WithMaxWaiting(0), fn)
				time.Sleep(5 * time.Millisecond)
			}
			q.Wait(t.Context())
		},
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			q := queue.New(500).WithAdaptiveLimit(isBusy)
			drive(t, q, slowerAboveTen())
			limitWithin(t, q, 7, 30)
		})
	}
}

// A database starts a process for each connection before it counts them. If that is
// nearly all that its cores can do, it refuses about a quarter at any high load.
func TestRefusalsThatComeWithSlowerCallsAreNoChance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 1000
		var attempts atomic.Int64
		cores, connections := make(chan struct{}, 2), make(chan struct{}, 12)
		load(t, queue.New(256).WithAdaptiveLimit(isBusy), calls, func(context.Context) error {
			n := time.Duration(attempts.Add(1))
			cores <- struct{}{}
			time.Sleep((3 + n*n%11) * time.Millisecond * 9 / 7)
			<-cores
			select {
			case connections <- struct{}{}:
				time.Sleep((55 + n%13) * time.Millisecond)
				<-connections
				return nil
			default:
				return errBusy
			}
		})
		if refused := attempts.Load() - calls; refused > calls/10 {
			t.Errorf("%d attempts were refused", refused)
		}
	})
}

func TestChanceRefusalsBesideSlightlySlowerCallsDoNotLowerTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(64).WithAdaptiveLimit(isBusy)
		var g tk.Gauge
		var attempts atomic.Int64
		load(t, q, 5000, func(context.Context) error {
			defer g.Enter()()
			time.Sleep(time.Duration(math.Pow(float64(g.Now()), 0.2) * float64(100*time.Millisecond)))
			if attempts.Add(1)%10 == 0 {
				return errBusy
			}
			return nil
		})
		limitWithin(t, q, 48, 64)
	})
}

// timeBacklog submits n calls at once, and returns how long they take.
func timeBacklog(t *testing.T, q *queue.Queue, n int, fn work) time.Duration {
	start := time.Now()
	for range n {
		submit(t.Context(), q, fn)
	}
	tk.Is(t, q.Wait(t.Context()), nil)
	return time.Since(start)
}

// A login or a listing comes first, and then the downloads.
func TestSlowerCallsAfterQuickOnesDoNotLowerTheLimit(t *testing.T) {
	for _, quick := range []struct{ rounds, together int }{{3, 1}, {300, 1}, {1, 5}, {1, 20}} {
		synctest.Test(t, func(t *testing.T) {
			q := queue.New(64).WithAdaptiveLimit(isBusy)
			for range quick.rounds {
				timeBacklog(t, q, quick.together, sleep(10*time.Millisecond))
			}
			if took := timeBacklog(t, q, 640, sleep(time.Second)); took > 15*time.Second {
				t.Errorf("after %+v, ten rounds at the ceiling took %v", quick, took)
			}
		})
	}
}

func TestSlowdownUnderSteadyArrivalsDoesNotLowerTheLimit(t *testing.T) {
	for _, earlierBacklog := range []int{0, 500} { // which takes the limit to its ceiling
		synctest.Test(t, func(t *testing.T) {
			q := queue.New(128).WithAdaptiveLimit(isBusy)
			timeBacklog(t, q, earlierBacklog, sleep(50*time.Millisecond))
			for _, latency := range []time.Duration{50 * time.Millisecond, 500 * time.Millisecond} {
				for range 3000 {
					submit(t.Context(), q, sleep(latency))
					time.Sleep(5 * time.Millisecond)
				}
			}
			tk.Equal(t, "waiting", q.Stats().Waiting, 0)
			limitWithin(t, q, 100, 128)
			tk.Is(t, q.Wait(t.Context()), nil)
		})
	}
}

func TestOverloadsAtALimitOfOneOpenGaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(8).WithAdaptiveLimit(isBusy)
		timeOf := func(calls int, err error) time.Duration {
			start := time.Now()
			for range calls {
				q.Do(t.Context(), func(context.Context) error { return err })
			}
			return time.Since(start).Round(time.Millisecond)
		}
		timeOf(50, errBusy)
		tk.Equal(t, "ten more overloads", timeOf(10, errBusy), 10*time.Second)
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
		timeOf(100, nil)
		tk.Equal(t, "ten calls after the recovery", timeOf(10, nil), 0)
	})
}

func TestOnlyOverloadsAndSuccessesTeach(t *testing.T) {
	for name, fn := range map[string]func(cancel func()) error{
		"another error":  func(func()) error { return io.EOF },
		"a panic":        func(func()) error { panic(errBusy) },
		"a nested panic": func(func()) error { return &batch.PanicError{Value: errBusy} },
		"a cut-off call": func(cancel func()) error { cancel(); return errBusy },
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			q := queue.New(64).WithAdaptiveLimit(isBusy)
			load(t, q, 10, backEnd(1000))
			before, resume := q.Stats().Limit, q.Pause()
			for range 200 {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				submit(ctx, q, func(context.Context) error { return fn(cancel) })
			}
			resume()
			q.Wait(t.Context())
			limitWithin(t, q, before, before)
		})
	}
}

func TestOverloadedIsAskedOnlyAboutErrorsAndOutsideTheLock(t *testing.T) {
	q, asked := queue.New(4), 0
	view := q.WithAdaptiveLimit(func(err error) bool {
		asked++
		tk.Equal(t, "running", q.Stats().Running, 1)
		panic(err)
	})
	tk.Is(t, view.Do(t.Context(), nothing), nil)
	fail := func(context.Context) error { return tk.ErrBoom }
	tk.Equal(t, "recovered", tk.Recovered(func() { view.Do(t.Context(), fail) }), any(tk.ErrBoom))
	_, err := submit(t.Context(), view, fail).Wait(t.Context())
	tk.As[*batch.PanicError](t, err)
	tk.Equal(t, "asked", asked, 2)
	tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Panics: 1})
}

func TestNilTurnsTheAdaptiveLimitOff(t *testing.T) {
	q := queue.New(4).WithAdaptiveLimit(isBusy).WithAdaptiveLimit(nil)
	tk.Is(t, q.Do(t.Context(), nothing), nil)
	limitWithin(t, q, 4, 4)
}

func TestKeyForgetsAfterAMinuteWithoutCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := queue.PerKey[int](queue.New(99), 64)
		key(0).SetLimit(50)
		view := key(0).WithAdaptiveLimit(isBusy)
		load(t, view, 500, backEnd(5))
		time.Sleep(50 * time.Second)
		view.Do(t.Context(), sleep(30*time.Second))
		for range 59 { // asking is no call
			time.Sleep(time.Second)
			limitWithin(t, view, 1, 7)
		}
		time.Sleep(2 * time.Second)
		limitWithin(t, view, 50, 50)
	})
}

func TestForgottenKeysLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := queue.PerKey[int](queue.New(1), 1)
		before := tk.LiveHeap()
		for i := range 5000 {
			key(i).WithAdaptiveLimit(isBusy).Do(t.Context(), sleep(time.Millisecond))
		}
		time.Sleep(2 * time.Minute)
		if left := tk.LiveHeap() - before; left > 5000*100 { // a key takes eight times that
			t.Errorf("%d bytes are left", left)
		}
		runtime.KeepAlive(key)
	})
}
