package queue_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

// What Acquire shares with Do is tested through doors.

func acquire(t *testing.T, ctx context.Context, q *queue.Queue) (release func(error)) {
	release, err := q.Acquire(ctx)
	if err != nil {
		t.Fatal(err)
	}
	return release
}

func TestSlotsAreHeldPastTheContextUntilTheFirstRelease(t *testing.T) {
	for name, view := range map[string]func(*queue.Queue) *queue.Queue{
		"plain":  func(q *queue.Queue) *queue.Queue { return q },
		"named":  func(q *queue.Queue) *queue.Queue { return q.WithName("body") },
		"by key": func(q *queue.Queue) *queue.Queue { return queue.PerKey[int](q, 4)(0) },
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			q, start := queue.New(3), time.Now()
			first := acquire(t, endsAfter(t, time.Second), view(q).WithWeight(2))
			time.AfterFunc(time.Minute, func() { first(nil) })
			second := acquire(t, t.Context(), view(q).WithWeight(3))
			tk.Equal(t, "time", time.Since(start), time.Minute)

			first(nil)
			tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 3, Running: 3})
			time.AfterFunc(time.Minute, func() { second(tk.ErrBoom) })
			tk.Is(t, q.Wait(t.Context()), nil)
			tk.Equal(t, "time of Wait", time.Since(start), 2*time.Minute)
		})
	}
}

func TestReleaseAsksNoRetryPolicy(t *testing.T) {
	q := queue.New(1).WithRetry(func(int, error) (time.Duration, bool) {
		t.Error("the policy was asked")
		return 0, true
	})
	acquire(t, t.Context(), q)(tk.ErrBoom)
	tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
}

func TestReleaseTeachesAnAdaptiveLimitAsDoWould(t *testing.T) {
	// limits returns the limit after each call, when the back end serves 30 and then refuses.
	limits := func(enter door) (seen []int) {
		synctest.Test(t, func(t *testing.T) {
			q := queue.New(64).WithAdaptiveLimit(isBusy)
			for i := range 60 {
				enter(t.Context(), q, func(context.Context) error {
					q.WithMaxWaiting(0).WithWeight(64).Do(t.Context(), nothing) // a call that finds no room
					if time.Sleep(time.Second); i >= 30 {
						return errBusy
					}
					return nil
				})
				seen = append(seen, q.Stats().Limit)
			}
			time.Sleep(time.Hour)
		})
		return seen
	}
	want := limits(doors["Do"])
	tk.AtLeast(t, "limit after the successes", want[29], 2)
	tk.Equal(t, "limit after the refusals", want[59], 1)
	tk.EqualSlices(t, "limits", limits(func(ctx context.Context, q *queue.Queue, fn work) error {
		ctx, cancel := context.WithCancel(ctx)
		release := acquire(t, ctx, q)
		cancel()
		release(fn(ctx))
		return nil
	}), want)
}

func TestPanicOfOverloadedFreesTheSlotAndReachesTheCallerOfRelease(t *testing.T) {
	q := queue.New(1).WithAdaptiveLimit(func(err error) bool { panic(fmt.Sprint("asked about ", err)) })
	release := acquire(t, t.Context(), q)
	tk.Equal(t, "recovered", tk.Recovered(func() { release(tk.ErrBoom) }), "asked about boom")
	release(tk.ErrBoom)
	tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
}

func TestWaitHearsOfTheReleaseOfASlotThatWasFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := queue.New(1), time.Now()
		release := acquire(t, t.Context(), q)
		time.AfterFunc(time.Minute, func() { release(nil) })
		tk.Is(t, q.Wait(t.Context()), nil)
		tk.Equal(t, "time", time.Since(start), time.Minute)
	})
}

func TestPlainCallKeepsToALimitThatOthersHaveTaught(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(64)
		defer acquire(t, t.Context(), q.WithAdaptiveLimit(isBusy).WithWeight(2))(nil)
		_, err := q.WithMaxWaiting(0).WithWeight(32).Acquire(t.Context())
		tk.Is(t, err, queue.ErrFull)
	})
}
