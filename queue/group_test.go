package queue_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

// answerOf names the answer that err is.
func answerOf(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, batch.ErrInterrupted):
		return "interrupted"
	case errors.Is(err, batch.ErrNotStarted):
		return "unstarted"
	case errors.As(err, new(*batch.PanicError)):
		return "panic"
	}
	return "failed"
}

// outcomes lists what a loop over g yields, as "item=value:answer".
func outcomes(g *queue.Group[int, int]) string {
	var got []string
	for r := range g.Results() {
		got = append(got, fmt.Sprintf("%d=%d:%s", r.Item, r.Value, answerOf(r.Err)))
	}
	return strings.Join(got, " ")
}

// throughGroup is a door like the others, except that it has a context of its own and
// adds to some errors.
func throughGroup(ctx context.Context, q *queue.Queue, fn work) (err error) {
	g := queue.NewGroup(ctx, func(ctx context.Context, _ int) (int, error) { return 0, fn(ctx) })
	g.Add(q, 0)
	for result := range g.Results() {
		err = result.Err
	}
	return err
}

var allDoors = map[string]door{"Do": doors["Do"], "Wrap": doors["Wrap"], "Submit": doors["Submit"], "Group": throughGroup}

// sleepFor takes as many seconds as its item says.
func sleepFor(ctx context.Context, seconds int) (int, error) {
	return -seconds, tk.Sleep(ctx, time.Duration(seconds)*time.Second)
}

func TestGroupYieldsOutcomesAsTheyEndAndAFailureStopsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, caller := queue.New(9), tk.Goroutine()
		g := queue.NewGroup(t.Context(), func(ctx context.Context, i int) (int, error) {
			tk.NotEqual(t, "goroutine", tk.Goroutine(), caller)
			sleepFor(ctx, i)
			switch i {
			case 1:
				return -1, tk.ErrBoom
			case 2:
				panic("kaboom")
			case 3:
				runtime.Goexit()
			}
			return -i, nil
		})
		for _, i := range []int{4, 2, 3, 1} {
			g.Add(q, i)
		}
		tk.Equal(t, "outcomes", outcomes(g), "1=-1:failed 2=0:panic 3=0:panic 4=-4:ok")
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 9, Panics: 2})
	})
}

func TestGroupTakesItemsFromTheBodyAndFromFn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(1)
		var g *queue.Group[int, int]
		g = queue.NewGroup(t.Context(), func(_ context.Context, i int) (int, error) {
			if i < 50 {
				g.Add(q, 2*i)
			}
			return 2*i + 1, nil
		})
		g.Add(q, 1)
		seen := []int{0}
		for r := range g.Results() {
			seen = append(seen, r.Item)
			tk.Is(t, q.Do(t.Context(), nothing), nil) // the body holds no slot
			if r.Value < 100 {
				g.Add(q, r.Value)
			}
		}
		slices.Sort(seen)
		tk.EqualSlices(t, "items", seen, batch.Range(100))
	})
}

func TestItemsKeepStartingDuringTheBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, g := queue.New(1), queue.NewGroup(t.Context(), sleepFor)
		for range 10 {
			g.Add(q, 1)
		}
		for range g.Results() {
			time.Sleep(time.Minute)
			tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
		}
	})
}

func TestGroupAccountsForEachItemAfterACancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, io.EOF)
		defer cancel()
		g := queue.NewGroup(ctx, func(ctx context.Context, item string) (int, error) {
			if item != "backoff" {
				<-ctx.Done()
			}
			switch item {
			case "late success":
				return 0, nil
			case "late panic":
				panic(tk.ErrBoom)
			}
			return 0, tk.ErrBoom
		})
		q := queue.New(4)
		want := map[string][]error{
			"late success": {nil},
			"late panic":   {tk.ErrBoom},
			"killed":       {batch.ErrInterrupted, tk.ErrBoom},
			"backoff":      {batch.ErrInterrupted, tk.ErrBoom, context.DeadlineExceeded},
			"waiting":      {batch.ErrNotStarted, queue.ErrDropped, context.DeadlineExceeded, io.EOF},
			"refused":      {batch.ErrNotStarted, queue.ErrDropped, queue.ErrFull},
		}
		g.Add(q.WithRetry(every(time.Hour, 9)), "backoff")
		for _, item := range []string{"late success", "late panic", "killed", "waiting"} {
			g.Add(q, item)
		}
		g.Add(q.WithMaxWaiting(0), "refused")
		for r := range g.Results() {
			tk.Is(t, r.Err, want[r.Item]...)
			for _, answer := range []error{batch.ErrInterrupted, batch.ErrNotStarted} {
				tk.Equal(t, fmt.Sprint(r.Item, " is ", answer), errors.Is(r.Err, answer), want[r.Item][0] == answer)
			}
			delete(want, r.Item)
		}
		tk.Equal(t, "items without an outcome", len(want), 0)
	})
}

func TestErrorThatBeatsTheCancellationToTheGroupIsInterrupted(t *testing.T) {
	for name, caller := range map[string]func(*testing.T) context.Context{
		"a slow context": func(t *testing.T) context.Context {
			return &tk.Context{Context: endsAfter(t, time.Second/2), Lag: tk.Forever}
		},
		"a late timer": func(t *testing.T) context.Context {
			return &tk.Context{Context: endsAfter(t, time.Second+time.Millisecond), At: time.Now().Add(time.Second)}
		},
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			g := queue.NewGroup(caller(t), func(context.Context, int) (int, error) {
				time.Sleep(time.Second)
				return 0, tk.ErrBoom
			})
			g.Add(queue.New(1), 0)
			tk.Equal(t, "outcomes", outcomes(g), "0=0:interrupted")
		})
	}
}

func TestGroupStartsNothingOnceItsCallerIsDone(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	q := queue.New(1)
	resume := q.Pause()
	g := queue.NewGroup(&tk.Context{Context: ctx, Lag: tk.Forever}, func(context.Context, int) (int, error) { cancel(); return 0, nil })
	g.Add(q, 1)
	g.Add(q, 2)
	resume()
	tk.Equal(t, "outcomes", outcomes(g), "1=0:ok 2=0:unstarted")
}

func TestLeavingTheLoopCancelsAndWaitsAndASecondLoopHasTheRest(t *testing.T) {
	for name, leave := range map[string]func(){"break": func() {}, "panic": func() { panic("kaboom") }, "Goexit": runtime.Goexit} {
		tk.Bubble(t, name, func(t *testing.T) {
			q, start := queue.New(3), time.Now()
			other := submit(t.Context(), q, sleep(time.Hour))
			g := queue.NewGroup(t.Context(), func(ctx context.Context, i int) (int, error) {
				if i == 99 {
					defer time.Sleep(time.Minute) // to clean up
				}
				return sleepFor(ctx, i)
			})
			g.Add(q, 99)
			g.Add(q, 1)
			g.Add(q, 2)
			g.Add(q.WithWeight(3), 3)
			left := make(chan bool)
			go func() {
				defer func() { recover(); close(left) }()
				for range g.Results() {
					time.Sleep(5 * time.Second)
					leave()
					break
				}
			}()
			<-left
			tk.Equal(t, "time", time.Since(start), 66*time.Second)
			tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 3, Running: 1, Dropped: 1})
			g.Add(q, 4)
			tk.Equal(t, "the rest", outcomes(g), "2=-2:ok 3=0:unstarted 99=-99:interrupted 4=0:unstarted")
			_, err := other.Wait(t.Context())
			tk.Is(t, err, nil)
		})
	}
}

func TestGroupIsUsedOnce(t *testing.T) {
	q := queue.New(1)
	var seen context.Context
	g := queue.NewGroup(t.Context(), func(ctx context.Context, i int) (int, error) { seen = ctx; return i, nil })
	tk.NotEqual(t, "the panic of a nil queue", tk.Recovered(func() { g.Add(nil, 0) }), nil)
	g.Add(q, 1)
	tk.Equal(t, "outcomes", outcomes(g), "1=1:ok")
	tk.Over(t, seen)
	tk.Equal(t, "panic", fmt.Sprint(tk.Recovered(func() { g.Add(q, 2) })), "queue: Add after the loop over the group's Results has ended")
	tk.Equal(t, "outcomes of another loop", outcomes(g), "")
}

func TestWaitingItemIsSmall(t *testing.T) {
	const n = 50_000
	q := queue.New(1)
	key := queue.PerKey[string](q, 1)
	for name, view := range map[string]func() *queue.Queue{
		"queue":       func() *queue.Queue { return q },
		"key and gap": func() *queue.Queue { return key("a").WithSpacing(time.Second) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		g, resume := queue.NewGroup(ctx, sleepFor), q.Pause()
		before := tk.LiveHeap()
		for i := range n {
			g.Add(view(), i)
		}
		if each := (tk.LiveHeap() - before) / n; each > 300 {
			t.Errorf("%s: %d bytes an item", name, each)
		}
		cancel()
		tk.Equal(t, "items that never ran", strings.Count(outcomes(g), "unstarted"), n)
		resume()
	}
}

func TestYieldedOutcomeIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type payload = [1024]byte
		key := queue.PerKey[int](queue.New(1), 1)
		g := queue.NewGroup(t.Context(), func(context.Context, *payload) (*payload, error) {
			time.Sleep(time.Second)
			return new(payload), nil
		})
		for range 4 {
			g.Add(key(0).WithName("item"), new(payload))
		}
		var earlier []weak.Pointer[payload]
		for r := range g.Results() {
			synctest.Wait()
			runtime.GC()
			for _, p := range earlier {
				tk.Collected(t, "an earlier item or value", p)
			}
			earlier = append(earlier, weak.Make(r.Item), weak.Make(r.Value))
		}
		tk.Equal(t, "items and values", len(earlier), 8)
	})
}
