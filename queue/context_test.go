package queue_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

func TestContextWhoseDoneChanges(t *testing.T) {
	for name, enter := range doors {
		for _, cancelled := range []bool{false, true} {
			tk.Bubble(t, fmt.Sprint(name, " cancelled=", cancelled), func(t *testing.T) {
				request, cancel := context.WithCancel(t.Context())
				defer cancel()
				pooled := &struct{ context.Context }{request}
				q := queue.New(1)
				resume := q.Pause()
				outcome := make(chan error)
				go func() { outcome <- enter(pooled, q, nothing) }()
				synctest.Wait()

				next, cancelNext := context.WithCancel(t.Context())
				defer cancelNext()
				pooled.Context = next
				if cancelled {
					cancel()
					tk.Is(t, <-outcome, queue.ErrDropped, context.Canceled)
					tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Dropped: 1})
				} else {
					resume()
					tk.Is(t, <-outcome, nil)
					tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
				}
			})
		}
	}
}

func TestWaitEndedByAReusedContextIsNoSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(1)
		q.Pause()
		task := submit(t.Context(), q, nothing)
		request, cancel := context.WithCancel(t.Context())
		pooled := &struct{ context.Context }{request}
		outcome := make(chan error)
		go func() { outcome <- q.Wait(pooled) }()
		go func() { _, err := task.Wait(pooled); outcome <- err }()
		synctest.Wait()
		pooled.Context = t.Context()
		cancel()
		tk.Is(t, <-outcome, context.Canceled)
		tk.Is(t, <-outcome, context.Canceled)
	})
}

func TestWatchKeepsNoContextOfAFinishedTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(1)
		resume := q.Pause()
		value := new([1024]byte)
		seen := weak.Make(value)
		goroutines := runtime.NumGoroutine()
		submit(context.WithValue(t.Context(), q, value), q, nothing)
		submit(t.Context(), q, sleep(time.Hour))
		submit(t.Context(), q, nothing)
		tk.AtMost(t, "goroutines", runtime.NumGoroutine(), goroutines)
		resume()
		synctest.Wait()
		runtime.GC()
		tk.Equal(t, "waiting", q.Stats().Waiting, 1)
		tk.Collected(t, "the first task's value", seen)
		tk.Is(t, q.Wait(t.Context()), nil)
	})
}

func TestTaskThatPassesOnAnotherPanicHasNotPanicked(t *testing.T) {
	theirs := &batch.PanicError{Value: "theirs"}
	for _, cause := range []error{theirs, &batch.ItemError{Err: theirs}} {
		ctx, cancel := context.WithCancelCause(t.Context())
		q := queue.New(1)
		submit(ctx, q, func(ctx context.Context) error {
			cancel(cause)
			return fmt.Errorf("get: %w", context.Cause(ctx))
		})
		tk.Is(t, q.Wait(t.Context()), nil)
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
	}
}

func TestChainOfDropsIsSearchedInLinearTime(t *testing.T) {
	q, first := queue.New(1), new(tk.Counted)
	var err error = first
	for range 200 {
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(err)
		_, err = submit(ctx, q, nothing).Wait(t.Context())
	}
	tk.Is(t, err, queue.ErrDropped, context.Canceled, first)
	tk.Equal(t, "looks to find a sentinel", first.Looks.Load(), 0)
	tk.IsNot(t, err, io.EOF)
	tk.Equal(t, "looks to find nothing", first.Looks.Load(), 1)
	tk.Equal(t, "the cause, by As", tk.As[*tk.Counted](t, err), first)
}

func TestOddErrorsHarmNoWorker(t *testing.T) {
	q := queue.New(1)
	for _, odd := range []error{(*fs.PathError)(nil), tk.Ouroboros{}, tk.Hydra{}} {
		ctx, cancel := context.WithCancelCause(t.Context())
		resume := q.Pause()
		running := submit(ctx, q, func(context.Context) error { cancel(odd); return odd })
		waiting := submit(ctx, q, nothing)
		resume()
		_, err := running.Wait(t.Context())
		tk.Equal(t, "error", fmt.Sprint(err), fmt.Sprint(odd))
		_, err = waiting.Wait(t.Context())
		tk.Is(t, err, queue.ErrDropped, context.Canceled)
		tk.IsNot(t, err, queue.ErrFull)
		_, err = batch.Wrap(queue.Wrap(q, func(context.Context, int) (int, error) { return 0, nil }),
			batch.WithRetry(batch.Backoff(2, 0, 0)))(ctx, 0)
		tk.Contains(t, err.Error(), "dropped")
	}
}

func TestSharedErrorIsSearchedOnce(t *testing.T) {
	looks, shared := tk.BigError(t, 1000)
	q := queue.New(4)
	for range 1000 {
		submit(t.Context(), q, func(context.Context) error { return shared })
	}
	tk.Is(t, q.Wait(t.Context()), nil)
	tk.Equal(t, "looks into the shared error", looks(), 0)
}

func TestSubmitAllocatesOnlyItsTask(t *testing.T) {
	q := queue.New(4)
	got := testing.AllocsPerRun(5, func() {
		resume := q.Pause()
		for range 1000 {
			queue.Submit(context.Background(), q, noResult)
		}
		resume()
		q.Wait(context.Background())
	})
	if got > 1050 {
		t.Errorf("%v allocations for 1,000 tasks", got)
	}
}

// A request is pooled, and its Done channel is that of the server, as in fasthttp.
type request struct {
	context.Context
	done chan struct{}
	uses int
}

func (r *request) Done() <-chan struct{} { return r.done }
func (r *request) Value(any) any         { r.uses++; return nil }

func TestContextOfAFinishedTaskIsNotUsedAgain(t *testing.T) {
	server, q := make(chan struct{}), queue.New(1)
	first, second := &request{Context: context.Background(), done: server}, &request{Context: context.Background(), done: server}
	key := queue.PerKey[int](q, 1)
	resumeFirst, resumeSecond := key(1).Pause(), key(2).Pause()
	a, b := queue.Submit(first, key(1), noResult), queue.Submit(second, key(2), noResult)
	resumeFirst()
	a.Wait(context.Background())
	first.uses = 0 // back in the pool
	resumeSecond()
	b.Wait(context.Background())
	if first.uses > 0 {
		t.Error("the first request was read after its task had ended")
	}
}
