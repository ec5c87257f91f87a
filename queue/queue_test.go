package queue_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

type work = func(context.Context) error

func nothing(context.Context) error { return nil }

func sleep(d time.Duration) work {
	return func(ctx context.Context) error { return tk.Sleep(ctx, d) }
}

// counted returns work that takes a second, and that g keeps track of.
func counted(g *tk.Gauge) work {
	return func(ctx context.Context) error {
		defer g.Enter()()
		return tk.Sleep(ctx, time.Second)
	}
}

func submit(ctx context.Context, q *queue.Queue, fn work) *queue.Task[int] {
	return queue.Submit(ctx, q, func(ctx context.Context) (int, error) { return 7, fn(ctx) })
}

type door = func(context.Context, *queue.Queue, work) error

// doors are the ways to wait in line, each of which returns the outcome of fn.
var doors = map[string]door{
	"Do": func(ctx context.Context, q *queue.Queue, fn work) error { return q.Do(ctx, fn) },
	"Wrap": func(ctx context.Context, q *queue.Queue, fn work) error {
		want := 0
		got, err := queue.Wrap(q, func(ctx context.Context, i int) (int, error) { want = i; return i, fn(ctx) })(ctx, 7)
		if got != want {
			return fmt.Errorf("result %d, want %d", got, want)
		}
		return err
	},
	"Acquire": func(ctx context.Context, q *queue.Queue, fn work) (err error) {
		release, err := q.Acquire(ctx)
		if (release == nil) != (err != nil) {
			panic("Acquire must give either release or an error")
		}
		if err != nil {
			return err
		}
		defer func() { release(err) }()
		return fn(ctx)
	},
	"Submit": func(ctx context.Context, q *queue.Queue, fn work) error {
		_, err := submit(ctx, q, fn).Wait(context.Background())
		return err
	},
}

func TestOneLimitCoversAllCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(4)
		var g tk.Gauge
		call := queue.Wrap(q, func(ctx context.Context, i int) (int, error) { return -i, counted(&g)(ctx) })
		start := time.Now()
		var maps sync.WaitGroup
		for range 2 {
			maps.Go(func() {
				got, err := batch.Map(t.Context(), 4, batch.Range(6), call)
				tk.Equal(t, "outcome", fmt.Sprint(got, err), "[0 -1 -2 -3 -4 -5] <nil>")
			})
		}
		for range 8 {
			submit(t.Context(), q.WithPriority(1), counted(&g))
		}
		maps.Wait()
		tk.Is(t, q.Wait(t.Context()), nil)
		tk.Equal(t, "peak", g.Peak(), 4)
		tk.Equal(t, "time", time.Since(start), 5*time.Second)
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 4})
	})
}

func TestBadLimitPanics(t *testing.T) {
	q := queue.New(2)
	for limit, f := range map[int]func(){0: func() { queue.New(0) }, -5: func() { q.SetLimit(-5) }} {
		err, _ := tk.Recovered(f).(error)
		tk.Is(t, err, batch.ErrInvalidLimit)
		tk.Equal(t, "message", fmt.Sprint(err), fmt.Sprint("batch: limit must be at least 1, got ", limit))
	}
	tk.Equal(t, "limit", q.Stats().Limit, 2)
}

func TestZeroQueueOrGroupPanicsInItsCaller(t *testing.T) {
	ctx, fn := t.Context(), withItem(nothing)
	for _, q := range []*queue.Queue{nil, new(queue.Queue)} {
		g := queue.NewGroup(ctx, fn)
		for i, use := range []func(){
			func() { q.Do(ctx, nothing) }, func() { q.DoNow(ctx, nothing) }, func() { q.Acquire(ctx) },
			func() { queue.Wrap(q, fn) }, func() { submit(ctx, q, nothing) }, func() { g.Add(q, 0) },
			func() { queue.PerKey[int](q, 1) }, func() { q.SetLimit(1) }, func() { q.Pause() },
			func() { q.Wait(ctx) }, func() { q.Stats() }, func() { q.Snapshot() },
			func() { q.WithPriority(1) }, func() { q.WithWeight(1) }, func() { q.WithMaxWaiting(1) }, func() { q.WithSpacing(1) },
			func() { q.WithRetry(nil) }, func() { q.WithName("") }, func() { q.WithAdaptiveLimit(nil) },
		} {
			tk.Equal(t, fmt.Sprint("panic of use ", i), tk.Recovered(use), "queue: a Queue must be made with New")
		}
		for r := range g.Results() {
			t.Errorf("the Add that panicked gave %v", r)
		}
	}
	for _, g := range []*queue.Group[int, int]{nil, new(queue.Group[int, int])} {
		for i, use := range []func(){func() { g.Add(queue.New(1), 0) }, func() { g.StopOnError() }, func() { g.Results() }} {
			tk.Equal(t, fmt.Sprint("panic of use ", i), tk.Recovered(use), "queue: a Group must be made with NewGroup")
		}
	}
}

func TestFnGetsTheContextAndGivesTheError(t *testing.T) {
	for name, enter := range doors {
		caller := tk.Goroutine()
		err := enter(t.Context(), queue.New(1), func(ctx context.Context) error {
			tk.Equal(t, name+": context", ctx, t.Context())
			tk.Equal(t, name+": on the caller's goroutine", tk.Goroutine() == caller, name != "Submit")
			return tk.ErrBoom
		})
		tk.Equal(t, name+": error", err, tk.ErrBoom)
	}
}

func TestAbortedDoFreesItsSlot(t *testing.T) {
	q := queue.New(1)
	for want, abort := range map[any]func(){"kaboom": func() { panic("kaboom") }, nil: runtime.Goexit} {
		left := make(chan any)
		go func() {
			defer func() { left <- recover() }()
			q.Do(t.Context(), func(ctx context.Context) error {
				return q.DoNow(ctx, func(context.Context) error { abort(); return nil })
			})
			t.Error("Do returned")
		}()
		tk.Equal(t, "recovered", <-left, want)
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
	}
}

func TestDoNowGoesOverTheLimitAndCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := queue.New(1), time.Now()
		submit(t.Context(), q, sleep(time.Second))
		waiting := submit(t.Context(), q, nothing)
		resume := q.Pause()
		tk.Is(t, q.DoNow(t.Context(), func(context.Context) error {
			tk.Equal(t, "start", time.Since(start), 0)
			tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Running: 2, Waiting: 1})
			resume()
			time.Sleep(time.Minute)
			tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Running: 1, Waiting: 1})
			return nil
		}), nil)
		<-waiting.Done()
		tk.Equal(t, "time", time.Since(start), time.Minute)
	})
}

func TestHigherPriorityStartsFirstAndEqualsInTurn(t *testing.T) {
	for name, enter := range doors {
		tk.Bubble(t, name, func(t *testing.T) {
			q := queue.New(1)
			resume := q.Pause()
			var order []int
			for i, view := range []*queue.Queue{q, q.WithPriority(-1), q.WithPriority(5), q.WithPriority(0), q.WithPriority(9).WithPriority(5), q} {
				go enter(t.Context(), view, func(context.Context) error {
					order = append(order, i)
					return nil
				})
				synctest.Wait()
			}
			resume()
			tk.Is(t, q.Wait(t.Context()), nil)
			tk.Equal(t, "order", fmt.Sprint(order), "[2 4 0 3 5 1]")
		})
	}
}

func TestCancelledWaiterIsDroppedAtOnce(t *testing.T) {
	for name, enter := range doors {
		tk.Bubble(t, name, func(t *testing.T) {
			q, start := queue.New(1), time.Now()
			submit(t.Context(), q, sleep(time.Hour))
			ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, io.EOF)
			defer cancel()
			var g tk.Gauge
			err := enter(ctx, q, counted(&g))
			tk.Is(t, err, queue.ErrDropped, context.DeadlineExceeded, io.EOF)
			tk.IsNot(t, err, batch.ErrNotStarted)
			tk.Equal(t, "time", time.Since(start), time.Second)
			tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Running: 1, Dropped: 1})
			tk.Is(t, q.Wait(t.Context()), nil)
			tk.Equal(t, "calls", g.Calls(), 0)
		})
	}
}

func TestDoneContextIsDroppedEvenByAnIdleQueue(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(io.EOF)
	q := queue.New(1)
	var g tk.Gauge
	for _, enter := range doors {
		tk.Is(t, enter(ctx, q, counted(&g)), queue.ErrDropped, context.Canceled, io.EOF)
	}
	tk.Is(t, q.DoNow(ctx, counted(&g)), queue.ErrDropped)
	submit(ctx, q, counted(&g))
	tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Dropped: 6})
	tk.Equal(t, "calls", g.Calls(), 0)
}

func TestCancellationBeatsTheSlotThatComesWithIt(t *testing.T) {
	for name, enter := range doors {
		tk.Bubble(t, name, func(t *testing.T) {
			q := queue.New(1)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			time.AfterFunc(time.Minute, q.Pause())
			tk.Is(t, enter(&tk.Context{Context: ctx, Deaf: true}, q, nothing), queue.ErrDropped)
			tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Dropped: 1})
		})
	}
}

func TestDropIsNoPanicWhateverTheCause(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := &batch.PanicError{Value: "theirs"}
	cancel(cause)
	q := queue.New(1)
	_, err := submit(t.Context(), q, func(context.Context) error { return q.Do(ctx, nothing) }).Wait(t.Context())
	tk.Is(t, err, queue.ErrDropped, context.Canceled, cause)
	tk.Equal(t, "message", err.Error(), "queue: dropped: "+cause.Error())
	tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Dropped: 1})
}

func TestSetLimitActsAtOnceAndInterruptsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := queue.New(1), time.Now()
		var g tk.Gauge
		for range 6 {
			submit(t.Context(), q, counted(&g))
		}
		q.SetLimit(4)
		synctest.Wait()
		tk.Equal(t, "running", g.Now(), 4)
		q.WithPriority(1).SetLimit(1)
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Running: 4, Waiting: 2})
		tk.Is(t, q.Wait(t.Context()), nil)
		tk.Equal(t, "time", time.Since(start), 3*time.Second)
	})
}

func TestPausesCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := queue.New(2), time.Now()
		running := submit(t.Context(), q, sleep(time.Second))
		first, second := q.Pause(), q.Pause()
		submit(t.Context(), q, nothing)
		first()
		first()
		_, err := running.Wait(t.Context())
		tk.Is(t, err, nil)
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 2, Waiting: 1})
		time.AfterFunc(time.Second, second)
		tk.Is(t, q.Wait(t.Context()), nil)
		tk.Equal(t, "time", time.Since(start), 2*time.Second)
	})
}

func TestWaitSeesTheLastWaiterDropped(t *testing.T) {
	for name, enter := range doors {
		tk.Bubble(t, name, func(t *testing.T) {
			q, start := queue.New(1), time.Now()
			q.Pause()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			go enter(ctx, q, nothing)
			synctest.Wait()
			tk.Is(t, q.Wait(t.Context()), nil)
			tk.Equal(t, "time", time.Since(start), time.Second)
		})
	}
}

func TestCancelledCrawlIsNoSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(2)
		ctx, cancel := context.WithTimeoutCause(t.Context(), 3500*time.Millisecond, io.EOF)
		defer cancel()
		var visit work
		visit = func(ctx context.Context) error {
			time.Sleep(time.Second)
			submit(ctx, q, visit)
			submit(ctx, q, visit)
			return tk.ErrBoom
		}
		submit(ctx, q, visit)
		tk.Is(t, q.Wait(ctx), context.DeadlineExceeded, io.EOF)
		tk.Equal(t, "running", q.Stats().Running, 2)
		tk.Is(t, q.Wait(t.Context()), nil)
		for range 50 { // select picks at random
			tk.Is(t, q.Wait(ctx), context.DeadlineExceeded, io.EOF)
		}
	})
}

func TestNestedDoBlocksUntilItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		tk.Is(t, q.Do(ctx, func(ctx context.Context) error { return q.Do(ctx, nothing) }), queue.ErrDropped)
	})
}

func TestRetryOutsideHonoursAPauseAndTimeoutInsideSkipsTheLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := queue.New(1), time.Now()
		fn := func(ctx context.Context, _ int) (time.Duration, error) {
			if time.Since(start) == 0 {
				time.AfterFunc(time.Minute, q.Pause())
				return 0, tk.ErrBoom
			}
			return time.Since(start), ctx.Err()
		}
		got, err := batch.Map(t.Context(), 1, batch.Range(1),
			queue.Wrap(q, batch.Wrap(fn, batch.WithTimeout(time.Second))), batch.WithRetry(batch.Backoff(2, 0, 0)))
		tk.Equal(t, "outcome", fmt.Sprint(got, err), "[1m0s] <nil>")
	})
}

func TestCancellationRacesWithTheGrant(t *testing.T) {
	for name, enter := range doors {
		q, dropped := queue.New(1), 0
		rng := rand.New(rand.NewPCG(1, 2))
		for range 5000 {
			resume := q.Pause()
			ctx, cancel := context.WithCancel(t.Context())
			ran := false
			outcome := make(chan error)
			go func() { outcome <- enter(ctx, q, func(context.Context) error { ran = true; return nil }) }()
			for q.Stats().Waiting == 0 {
				runtime.Gosched()
			}
			var racers sync.WaitGroup
			racers.Go(resume)
			tk.Jitter(rng)
			cancel()
			err := <-outcome
			racers.Wait()
			if !ran {
				dropped++
			}
			if errors.Is(err, queue.ErrDropped) == ran || q.Stats() != (queue.Stats{Limit: 1, Dropped: dropped}) {
				t.Fatalf("%s: ran %v, error %v, stats %+v", name, ran, err, q.Stats())
			}
		}
	}
}
