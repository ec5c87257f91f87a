package queue_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

func explode(context.Context) error { panic("kaboom") }

func TestTaskWaitsContextEndsOnlyThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(1)
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, io.EOF)
		defer cancel()
		fn := func(context.Context) error { time.Sleep(time.Minute); return tk.ErrBoom }
		tasks := []*queue.Task[int]{submit(t.Context(), q, fn), submit(t.Context(), q, fn)}
		for _, task := range tasks {
			got, err := task.Wait(ctx)
			tk.Equal(t, "result", got, 0)
			tk.Is(t, err, context.DeadlineExceeded, io.EOF)
			tk.IsNot(t, err, queue.ErrDropped)
		}
		<-tasks[1].Done()
		for i := range 50 { // select picks at random
			tk.Equal(t, "outcome", fmt.Sprint(tasks[i%2].Wait(ctx)), "7 boom")
		}
	})
}

func TestCancelledTaskIsDroppedBeforeItsWatcherHears(t *testing.T) {
	inner, cancel := context.WithCancel(t.Context())
	ctx := &tk.Context{Context: inner, Lag: tk.Forever}
	q := queue.New(1)
	resume := q.Pause()
	var g tk.Gauge
	awaited, reached := submit(ctx, q, counted(&g)), submit(ctx, q, counted(&g))
	cancel()

	_, err := awaited.Wait(ctx)
	tk.Is(t, err, queue.ErrDropped)
	resume()
	_, err = reached.Wait(t.Context())
	tk.Is(t, err, queue.ErrDropped)
	tk.Equal(t, "calls", g.Calls(), 0)
	tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Dropped: 2})
}

func TestTasksUnderOneContextShareOneWatch(t *testing.T) {
	ctx := &tk.Context{Context: t.Context(), Lag: tk.Forever}
	q := queue.New(1)
	resume := q.Pause()
	for range 100 {
		submit(ctx, q, nothing)
	}
	tk.Equal(t, "registrations", ctx.Links.Load(), 1)
	resume()
	tk.Is(t, q.Wait(t.Context()), nil)
	tk.Equal(t, "registrations at the end", ctx.Links.Load(), 0)
}

func TestCancellationDropsAllOfItsTasksAndNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		q := queue.New(1)
		q.Pause()
		for range 100 {
			submit(ctx, q, nothing)
			submit(t.Context(), q, nothing)
		}
		cancel()
		synctest.Wait()
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Waiting: 100, Dropped: 100})
	})
}

func TestTasksSubmitTasksToAnyDepth(t *testing.T) {
	q, depth := queue.New(1), 0
	var descend work
	descend = func(ctx context.Context) error {
		// The same context and a shallow stack are what make the cost constant.
		if ctx != t.Context() || runtime.Callers(20, make([]uintptr, 1)) > 0 {
			t.Errorf("the context or the stack has grown by depth %d", depth)
		} else if depth++; depth < 100_000 {
			submit(ctx, q, descend)
		}
		return nil
	}
	submit(t.Context(), q, descend)
	tk.Is(t, q.Wait(t.Context()), nil)
	tk.Equal(t, "depth", depth, 100_000)
}

func TestPanickingTaskCostsNoSlotAndReachesEveryWait(t *testing.T) {
	for name, c := range map[string]struct {
		fn    work
		value any
	}{
		"panic":  {explode, "kaboom"},
		"Goexit": {func(context.Context) error { runtime.Goexit(); return nil }, batch.ErrGoexit},
		"nested": {func(ctx context.Context) error {
			err := batch.ForEach(ctx, 1, batch.Range(1), func(ctx context.Context, _ int) error { return explode(ctx) })
			return fmt.Errorf("%w, %w", tk.Broken, err)
		}, "kaboom"},
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			q, start := queue.New(1), time.Now()
			resume := q.Pause()
			task := submit(t.Context(), q, c.fn)
			submit(t.Context(), q, func(context.Context) error { return tk.Broken })
			submit(t.Context(), q, func(context.Context) error { panic("second") })
			submit(t.Context(), q, sleep(time.Second))
			var waits sync.WaitGroup
			for range 3 {
				waits.Go(func() {
					err, p := q.Wait(t.Context()), new(batch.PanicError)
					errors.As(err, &p)
					tk.Equal(t, "Value", p.Value, c.value)
					tk.Contains(t, fmt.Sprint(err), "2 tasks panicked", "task_test.go")
				})
			}
			synctest.Wait()
			resume()
			waits.Wait()
			tk.Equal(t, "time", time.Since(start), time.Second)
			tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Panics: 2})

			tk.Is(t, q.Wait(t.Context()), nil)
			_, err := task.Wait(t.Context())
			tk.Contains(t, fmt.Sprint(err), fmt.Sprint("panic: ", c.value))
		})
	}
}

func TestSetPriorityMovesOnlyAWaitingTask(t *testing.T) {
	q := queue.New(1)
	resume := q.Pause()
	rng := rand.New(rand.NewPCG(3, 4))
	const n = 3000
	var order []int
	tasks, priority := make([]*queue.Task[int], n), make([]int, n)
	for i := range n {
		tasks[i] = submit(t.Context(), q, func(context.Context) error {
			order = append(order, i)
			tasks[i].SetPriority(100) // running
			return nil
		})
	}
	for range n {
		i := rng.IntN(n)
		priority[i] = rng.IntN(7) - 3
		tasks[i].SetPriority(priority[i])
	}
	resume()
	tk.Is(t, q.Wait(t.Context()), nil)
	tasks[0].SetPriority(100) // finished
	tk.Is(t, q.Wait(t.Context()), nil)

	want := batch.Range(n)
	slices.SortStableFunc(want, func(a, b int) int { return priority[b] - priority[a] })
	tk.EqualSlices(t, "order", order, want)
}

func TestFinishedTasksAreNotKept(t *testing.T) {
	for _, keepHandles := range []bool{false, true} {
		q := queue.New(4)
		resume := q.Pause()
		var handles []*queue.Task[[]byte]
		before := tk.LiveHeap()
		for range 2000 {
			payload := make([]byte, 16<<10)
			task := queue.Submit(context.WithValue(t.Context(), q, payload), q, func(context.Context) ([]byte, error) {
				if keepHandles {
					return slices.Clone(payload[:1]), nil
				}
				return payload, nil
			})
			if keepHandles {
				handles = append(handles, task)
			}
		}
		resume()
		tk.Is(t, q.Wait(t.Context()), nil)
		if grew := tk.LiveHeap() - before; grew > 1<<20 {
			t.Errorf("with %d handles kept, %d of 32 MB are still held", len(handles), grew)
		}
		runtime.KeepAlive(q)
		runtime.KeepAlive(handles)
	}
}

func noResult(context.Context) (int, error) { return 0, nil }

// backlog returns the bytes that each of n tasks takes while it waits, and the
// bytes that the queue holds in all once they have run.
func backlog(t testing.TB, n int, keyEach bool) (each float64, left int64) {
	q := queue.New(4)
	view := func(int) *queue.Queue { return q }
	if keyEach {
		view = queue.PerKey[int](q, 1)
	}
	resume := q.Pause()
	goroutines, before := runtime.NumGoroutine(), tk.LiveHeap()
	for i := range n {
		queue.Submit(context.Background(), view(i), noResult)
	}
	each = float64(tk.LiveHeap()-before) / float64(n)
	if grew := runtime.NumGoroutine() - goroutines; grew > 0 {
		t.Errorf("the backlog has %d goroutines", grew)
	}
	resume()
	tk.Is(t, q.Wait(t.Context()), nil)
	defer runtime.KeepAlive(view)
	return each, tk.LiveHeap() - before
}

func TestBacklogIsSmallAndGoesAway(t *testing.T) {
	if each, left := backlog(t, 50_000, false); each > 250 || left > 100<<10 {
		t.Errorf("%.0f bytes a waiting task, and %d left at the end", each, left)
	}
}

func BenchmarkBacklogOfAMillion(b *testing.B) {
	for b.Loop() {
		each, _ := backlog(b, 1_000_000, false)
		b.ReportMetric(each, "B/task")
	}
}

func BenchmarkDepth(b *testing.B) {
	for _, depth := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(depth), func(b *testing.B) {
			q, left := queue.New(1), 0
			var descend work
			descend = func(ctx context.Context) error {
				if left--; left > 0 {
					submit(ctx, q, descend)
				}
				return nil
			}
			for b.Loop() {
				left = depth
				submit(b.Context(), q, descend)
				tk.Is(b, q.Wait(b.Context()), nil)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*depth), "ns/task")
		})
	}
}
