package queue_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

// every returns a policy that makes that many attempts, d apart.
func every(d time.Duration, attempts int) batch.RetryPolicy {
	return func(attempt int, _ error) (time.Duration, bool) { return d, attempt < attempts }
}

func fail(context.Context) error { return tk.ErrBoom }

// addFailing makes a call whose attempts each take a second, and of which the first n fail.
func (l *timeline) addFailing(q *queue.Queue, name string, n int) {
	go l.enter(l.t.Context(), q, func(ctx context.Context) error {
		l.work(name)(ctx)
		if n--; n >= 0 {
			return errBusy
		}
		return nil
	})
	synctest.Wait()
}

func TestLastAttemptStands(t *testing.T) {
	for name, enter := range allDoors {
		for want, outcomes := range map[string][]error{"<nil> [1 EOF]": {io.EOF, nil}, "boom [1 EOF 2 503 3 boom]": {io.EOF, errBusy, tk.ErrBoom}} {
			var asked []any
			q := queue.New(1).WithRetry(func(attempt int, err error) (time.Duration, bool) {
				asked = append(asked, attempt, err)
				return -1, attempt < 3
			})
			err := enter(t.Context(), q, func(context.Context) error { return outcomes[len(asked)/2] })
			tk.Equal(t, name, fmt.Sprint(err, asked), want)
			tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
		}
	}
}

func TestKeysInheritThePolicyAndNilTurnsItOff(t *testing.T) {
	eachOf(t, allDoors, func(t *testing.T, l *timeline) {
		key := queue.PerKey[string](queue.New(9).WithRetry(every(0, 2)), 1)
		l.addFailing(key("a").WithName("named"), "a", 9)
		l.addFailing(key("b").WithRetry(nil), "b", 9)
		l.addFailing(queue.PerKey[int](key("c"), 1)(0), "c", 9)
		l.expect("a@0 b@0 c@0 a@1 c@1")
	})
}

func TestBackoffKeepsItsKeyInOrderAndFreesTheQueue(t *testing.T) {
	eachOf(t, allDoors, func(t *testing.T, l *timeline) {
		q := queue.New(1)
		key := queue.PerKey[string](q.WithRetry(every(10*time.Second, 9)), 1)
		l.addFailing(key("a"), "a1", 2)
		l.add(key("a"), "a2")
		l.add(key("b"), "b1", "b2")
		time.Sleep(5 * time.Second)
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Waiting: 2})
		tk.Equal(t, "stats of a", key("a").Stats(), queue.Stats{Limit: 1, Waiting: 2})
		l.expect("a1@0 b1@1 b2@2 a1@11 a1@22 a2@23")
	})
}

func TestBackoffKeepsItsWeightInItsOwnQueue(t *testing.T) {
	eachOf(t, allDoors, func(t *testing.T, l *timeline) {
		q := queue.New(3).WithRetry(every(10*time.Second, 9))
		l.addFailing(q.WithWeight(2), "heavy", 1)
		l.add(q, "a", "b", "c")
		l.add(queue.PerKey[int](q, 9)(0).WithWeight(9), "huge")
		l.expect("a@0 heavy@0 b@1 c@2 heavy@11 huge@12")
	})
}

func TestHostThatIsDownSeesOnlyAsManyItemsAsItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := queue.PerKey[int](queue.New(9).WithRetry(every(time.Second, 1000)), 2)(0)
		ctx, tried := endsAfter(t, time.Minute), make([]tk.Gauge, 100)
		for i := range tried {
			submit(ctx, host, func(context.Context) error { defer tried[i].Enter()(); return errBusy })
		}
		tk.Is(t, host.Wait(t.Context()), nil)
		for i := range tried {
			tk.Equal(t, fmt.Sprint("item ", i, " was tried"), tried[i].Calls() > 0, i < 2)
		}
		tk.Equal(t, "stats", host.Stats(), queue.Stats{Limit: 2, Dropped: 98})
	})
}

func TestKeyThatRetriesAtOnceStillTakesTurns(t *testing.T) {
	eachOf(t, allDoors, func(t *testing.T, l *timeline) {
		key := queue.PerKey[string](queue.New(1).WithRetry(every(0, 9)), 1)
		l.addFailing(key("a"), "a1", 2)
		l.add(key("b"), "b1", "b2", "b3")
		l.expect("a1@0 b1@1 a1@2 b2@3 a1@4 b3@5")
	})
}

func TestRetryComesBackBeforeAllButHigherPriorities(t *testing.T) {
	eachOf(t, allDoors, func(t *testing.T, l *timeline) {
		q := queue.New(1).WithRetry(every(time.Second, 9))
		l.addFailing(q.WithMaxWaiting(0), "retried", 1)
		l.add(q, "later")
		l.add(q.WithPriority(1), "urgent")
		l.expect("retried@0 urgent@2 retried@3 later@4")
	})
}

func TestSetPriorityReachesATaskInABackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &timeline{t: t, zero: time.Now()}
		q := queue.New(1).WithRetry(every(time.Minute, 2))
		task := submit(t.Context(), q, func(ctx context.Context) error { l.work("retried")(ctx); return errBusy })
		submit(t.Context(), q, l.work("later"))
		time.Sleep(2 * time.Second)
		task.SetPriority(-1)
		l.expect("retried@0 later@61 retried@62")
	})
}

func TestEachAttemptObeysPausesAndGaps(t *testing.T) {
	eachOf(t, allDoors, func(t *testing.T, l *timeline) {
		q := queue.New(9).WithRetry(every(time.Second, 9))
		l.addFailing(q.WithSpacing(10*time.Second), "a", 2)
		l.add(q, "b")
		time.Sleep(15 * time.Second)
		time.AfterFunc(45*time.Second, q.Pause())
		l.expect("a@0 a@10 a@60 b@70")
	})
}

func TestAttemptsOfDoNowWaitForTheBackoffAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &timeline{t: t, zero: time.Now(), enter: func(ctx context.Context, q *queue.Queue, fn work) error { return q.DoNow(ctx, fn) }}
		q := queue.New(1).WithRetry(every(5*time.Second, 9)).WithSpacing(time.Minute)
		q.Pause()
		l.addFailing(q, "now", 2)
		time.Sleep(2 * time.Second)
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Waiting: 1})
		l.expect("now@0 now@6 now@12")
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
	})
}

func TestPolicyCanPauseBeforeAnotherCallStarts(t *testing.T) {
	eachOf(t, allDoors, func(t *testing.T, l *timeline) {
		q := queue.New(1)
		l.addFailing(q.WithRetry(func(int, error) (time.Duration, bool) {
			tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Running: 1, Waiting: 1})
			time.AfterFunc(time.Minute, q.Pause())
			return 0, false
		}), "a", 1)
		l.add(q, "b")
		l.expect("a@0 b@61")
	})
}

func TestPanicOfThePolicyIsThatOfTheCall(t *testing.T) {
	q := queue.New(1).WithRetry(func(int, error) (time.Duration, bool) { panic("kaboom") })
	tk.Equal(t, "recovered", tk.Recovered(func() { q.Do(t.Context(), fail) }), "kaboom")
	_, err := submit(t.Context(), q, fail).Wait(t.Context())
	tk.Equal(t, "Value", tk.As[*batch.PanicError](t, err).Value, "kaboom")
	tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Panics: 1})
}

func TestPanicLeavesNoResultOfAnEarlierAttempt(t *testing.T) {
	q := queue.New(1).WithRetry(every(0, 9))
	newFn := func() func(context.Context, int) (int, error) {
		attempts := 0
		return func(context.Context, int) (int, error) {
			if attempts++; attempts == 2 {
				panic("kaboom")
			}
			return 7, errBusy
		}
	}
	fn := newFn()
	got, err := queue.Submit(t.Context(), q, func(ctx context.Context) (int, error) { return fn(ctx, 0) }).Wait(t.Context())
	tk.As[*batch.PanicError](t, err)
	tk.Equal(t, "result", got, 0)

	g := queue.NewGroup(t.Context(), newFn())
	g.Add(q, 0)
	tk.Equal(t, "outcomes", outcomes(g), "0=0:panic")
}

func TestWhatIsNeverRetried(t *testing.T) {
	limited := batch.Wrap(func(context.Context, int) (int, error) { return 0, nil }, batch.WithRateLimit(fail))
	for name, c := range map[string]struct {
		fn   func(ctx context.Context, cancel func()) error
		want []error
	}{
		"a nested panic": {func(context.Context, func()) error { return &batch.PanicError{Value: io.EOF} }, []error{io.EOF}},
		"a rate limit": {func(ctx context.Context, _ func()) error {
			_, err := limited(ctx, 0)
			return fmt.Errorf("page: %w", err)
		}, []error{tk.ErrBoom}},
		"a done context": {func(_ context.Context, cancel func()) error { cancel(); return io.EOF }, []error{io.EOF, context.Canceled}},
	} {
		for door, enter := range allDoors {
			ctx, cancel := context.WithCancel(t.Context())
			q := queue.New(1).WithRetry(func(int, error) (time.Duration, bool) {
				t.Errorf("%s: the policy was asked about %s", door, name)
				return 0, false
			})
			tk.Is(t, enter(ctx, q, func(ctx context.Context) error { return c.fn(ctx, cancel) }), c.want...)
			cancel()
		}
	}
}

func TestContextsEndStopsARetryThatIsNoDrop(t *testing.T) {
	for name, backoff := range map[string]time.Duration{"in the backoff": time.Hour, "in line again": 0} {
		for door, enter := range allDoors {
			tk.Bubble(t, door+" "+name, func(t *testing.T) {
				q, start := queue.New(1), time.Now()
				ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, io.EOF)
				defer cancel()
				var resume func()
				err := enter(ctx, q.WithRetry(every(backoff, 9)), func(context.Context) error { resume = q.Pause(); return errBusy })
				tk.Is(t, err, errBusy, context.DeadlineExceeded, io.EOF)
				tk.IsNot(t, err, queue.ErrDropped)
				tk.Contains(t, err.Error(), "context deadline exceeded: EOF (after: 503)")
				tk.Equal(t, "time", time.Since(start), time.Second)
				tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
				resume()
				tk.Is(t, q.WithMaxWaiting(0).Do(t.Context(), nothing), nil)
			})
		}
	}
}

func TestCancelledBackoffEndsBeforeItsWatcherHearsAndLeavesNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, cancel := context.WithCancel(t.Context())
		ctx := &tk.Context{Context: inner, Lag: tk.Forever}
		task := submit(ctx, queue.New(1).WithRetry(every(time.Hour, 9)), fail)
		synctest.Wait()
		cancel()
		_, err := task.Wait(ctx)
		tk.Is(t, err, tk.ErrBoom, context.Canceled)

		seen := weak.Make(task)
		time.Sleep(time.Second) // for the runtime to clear away the stopped timer
		runtime.GC()
		tk.Collected(t, "the task", seen)
	})
}

func TestTaskInABackoffCostsNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := queue.New(1000).WithRetry(every(time.Hour, 2)), time.Now()
		before := runtime.NumGoroutine()
		for range 1000 {
			submit(t.Context(), q, fail)
		}
		synctest.Wait()
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1000, Waiting: 1000})
		tk.AtMost(t, "goroutines", runtime.NumGoroutine(), before+10)
		tk.Is(t, q.Wait(t.Context()), nil)
		tk.Equal(t, "time", time.Since(start), time.Hour)
	})
}

func TestBackoffCountsAgainstTheCeilingAndNotTheLearntLimit(t *testing.T) {
	eachOf(t, allDoors, func(t *testing.T, l *timeline) {
		q := queue.New(2).WithRetry(every(time.Minute, 9)).WithAdaptiveLimit(func(error) bool { return false })
		l.addFailing(q, "a", 1)
		l.addFailing(q, "b", 1)
		l.add(q, "c")
		l.expect("a@0 b@1 a@61 b@62 c@62")
	})
}

func TestEachAttemptTeachesTheAdaptiveLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked := 0
		q := queue.New(9).WithRetry(every(0, 5)).WithAdaptiveLimit(func(error) bool { asked++; return true })
		tk.Is(t, q.Do(t.Context(), fail), tk.ErrBoom)
		tk.Equal(t, "asked", asked, 5)
	})
}
