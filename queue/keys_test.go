package queue_test

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

func TestBusyKeyBlocksNoOther(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(3)
		key := queue.PerKey[string](q, 2)
		l.add(key("a"), "a1", "a2", "a3", "a4", "a5")
		l.add(key("b"), "b1", "b2")
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 3, Running: 3, Waiting: 4})
		tk.Equal(t, "stats of a", key("a").Stats(), queue.Stats{Limit: 2, Running: 2, Waiting: 3})
		tk.Equal(t, "stats of b", key("b").Stats(), queue.Stats{Limit: 2, Running: 1, Waiting: 1})
		tk.Equal(t, "stats of c", key("c").Stats(), queue.Stats{Limit: 2})
		l.expect("a1@0 a2@0 b1@0 a3@1 a4@1 b2@1 a5@2")
	})
}

func TestKeysTakeTurns(t *testing.T) {
	for _, limit := range []int{1, 9} {
		eachDoor(t, func(t *testing.T, l *timeline) {
			q := queue.New(1)
			key := queue.PerKey[string](q, limit)
			resume := q.Pause()
			l.add(key("a"), "a1", "a2", "a3", "a4")
			l.add(key("b"), "b1", "b2")
			l.add(key("c"), "c1")
			resume()
			l.expect("a1@0 b1@1 c1@2 a2@3 b2@4 a3@5 a4@6")
		})
	}
}

func TestKeyStandsAtThePriorityOfItsBestCall(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(1)
		key := queue.PerKey[string](q, 1)
		resume := q.Pause()
		l.add(q, "plain")
		l.add(key("a"), "a1")
		l.add(key("b"), "b1")
		l.add(key("b").WithPriority(2), "b2")
		l.add(key("c").WithPriority(1), "c1")
		l.addUnder(endsAfter(t, time.Second/2), key("a").WithPriority(1), "dropped")
		resume()
		l.expect("b2@0 c1@1 plain@2 a1@3 b1@4")
	})
}

func TestUrgentCallGainsNothingFromItsKeysWait(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(1)
		key := queue.PerKey[string](q, 1)
		resume := q.Pause()
		l.add(key("a"), "a0")
		l.add(key("b").WithPriority(5), "b5")
		l.add(key("a").WithPriority(5), "a5")
		resume()
		l.expect("b5@0 a5@1 a0@2")
	})
}

func TestCallThatDoesNotWaitCostsItsKeyNoTurn(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(2)
		key := queue.PerKey[string](q, 9)
		l.add(q, "first")
		l.add(key("a").WithWeight(2), "heavy")
		l.add(q, "light")
		tk.Is(t, key("a").DoNow(t.Context(), nothing), nil)
		tk.Is(t, key("a").WithPriority(1).Do(t.Context(), nothing), nil)
		l.expect("first@0 heavy@1 light@2")
	})
}

func TestSetPriorityMovesATaskAcrossKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &timeline{t: t, zero: time.Now()}
		q := queue.New(1)
		key := queue.PerKey[string](q, 1)
		resume := q.Pause()
		tasks := map[string]*queue.Task[int]{}
		for _, name := range []string{"a1", "b1", "b2", "c1"} {
			tasks[name] = submit(t.Context(), key(name[:1]), l.work(name))
		}
		tasks["b2"].SetPriority(1)
		tasks["a1"].SetPriority(-1)
		resume()
		l.expect("b2@0 b1@1 c1@2 a1@3")
	})
}

func TestKeyThatIsPausedInLineKeepsItsPlace(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(1)
		key := queue.PerKey[string](q, 1)
		l.add(q, "first")
		l.add(key("a"), "a1")
		l.add(key("b"), "b1")
		l.add(key("c"), "c1")
		l.add(key("d"), "d1")
		key("a").Pause()()
		time.AfterFunc(10*time.Second, key("b").Pause())
		l.expect("first@0 a1@1 c1@2 d1@3 b1@10")
	})
}

func TestSetLimitAndPauseOutlastAnIdleKey(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		key := queue.PerKey[string](queue.New(9), 1)
		key("a").SetLimit(2)
		time.AfterFunc(time.Minute, key("b").Pause())
		time.Sleep(10 * time.Second)
		l.add(key("a"), "a1", "a2", "a3")
		l.add(key("b"), "b1")
		l.add(key("c"), "c1", "c2", "c3")
		key("c").SetLimit(2)
		l.expect("a1@10 a2@10 c1@10 c2@10 a3@11 c3@11 b1@60")
	})
}

func TestWaitOnAKeyConcernsOnlyThatKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := queue.New(9), time.Now()
		key := queue.PerKey[string](q, 1)
		submit(t.Context(), key("a"), sleep(time.Second))
		submit(t.Context(), queue.PerKey[int](key("a"), 1)(7), sleep(time.Second))
		submit(t.Context(), key("b"), sleep(time.Minute))
		tk.Is(t, key("idle").Wait(t.Context()), nil)
		tk.Equal(t, "time", time.Since(start), 0)
		tk.Is(t, key("a").Wait(t.Context()), nil)
		tk.Equal(t, "time", time.Since(start), 2*time.Second)

		submit(endsAfter(t, 0), key("b"), nothing)
		submit(t.Context(), key("b"), explode)
		tk.As[*batch.PanicError](t, key("b").Wait(t.Context()))
		tk.Equal(t, "stats", key("a").Stats(), queue.Stats{Limit: 1, Dropped: 1, Panics: 1})
	})
}

func TestEachPerKeyHasItsOwnKeys(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(9)
		one, other := queue.PerKey[string](q, 1), queue.PerKey[string](q, 1)
		kept := one("k")
		l.add(kept, "early")
		time.Sleep(5 * time.Second)
		l.add(one("k"), "new")
		l.add(kept, "kept")
		l.add(other("k"), "other")
		l.expect("early@0 new@5 other@5 kept@6")
	})
}

func TestKeysNest(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(3)
		tenant := queue.PerKey[string](q, 2)
		user := queue.PerKey[int](tenant("a"), 1)
		time.AfterFunc(time.Second, tenant("a").Pause())
		l.add(user(1), "x1", "x2")
		l.add(user(2), "y1")
		l.add(user(3), "z1")
		l.add(tenant("b"), "b1")
		tk.Equal(t, "stats of a", tenant("a").Stats(), queue.Stats{Limit: 2, Waiting: 4})
		l.expect("b1@0 x1@1 y1@1 x2@2 z1@2")
	})
}

func TestKeyInheritsPriorityAndWeight(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(4)
		key := queue.PerKey[string](q.WithPriority(1).WithWeight(3), 9)
		resume := q.Pause()
		l.add(q.WithWeight(2), "plain")
		l.add(key("a"), "a1")
		l.add(key("b").WithWeight(1), "b1")
		resume()
		tk.Equal(t, "slots of the queue and of a", fmt.Sprint(q.Stats().Running, key("a").Stats().Running), "4 3")
		l.expect("a1@0 b1@0 plain@1")
	})
}

func TestCapsOnBothLevels(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(1)
		key := queue.PerKey[string](q.WithMaxWaiting(3), 1)
		l.add(key("a").WithMaxWaiting(1), "a1", "a2", "full key")
		l.add(key("b"), "b1", "b2", "full queue")
		l.add(key("c").WithMaxWaiting(9), "full queue")
		l.add(q, "plain")
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Running: 1, Waiting: 4, Dropped: 3})
		l.expect("a1@0 b1@1 plain@2 a2@3 b2@4")
	})
}

func TestFullQueueAdmitsACallThatNeedNotWait(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		key := queue.PerKey[string](queue.New(9).WithMaxWaiting(1), 1)
		l.add(key("a"), "a1", "a2", "refused")
		l.add(key("b"), "b1", "refused")
		l.expect("a1@0 b1@0 a2@1")
	})
}

func TestGapConcernsTheLevelThatSetIt(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		key := queue.PerKey[string](queue.New(9).WithSpacing(2*time.Second), 9)
		l.add(key("a").WithSpacing(9*time.Second), "a1", "a2")
		l.add(key("b"), "b1", "b2")
		l.expect("a1@0 b1@2 b2@4 a2@9")
	})
}

func TestGapOutlivesTheCallsOfItsKey(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(1)
		key := queue.PerKey[string](q, 1)
		l.add(key("a").WithSpacing(time.Minute), "a1")
		tk.Is(t, key("a").Wait(t.Context()), nil)
		tk.Is(t, q.Wait(t.Context()), nil)
		l.add(key("a"), "a2")
		l.add(key("b"), "b1")
		l.expect("a1@0 b1@1 a2@60")
	})
}

func TestBadKeyOrLimitPanicsInTheCaller(t *testing.T) {
	q := queue.New(1)
	err, _ := tk.Recovered(func() { queue.PerKey[int](q, 0) }).(error)
	tk.Is(t, err, batch.ErrInvalidLimit)

	key := queue.PerKey[any](q, 1)
	for _, bad := range []any{[]int{1}, [1]any{func() {}}} {
		tk.Contains(t, fmt.Sprint(tk.Recovered(func() { key(bad) })), "runtime error", "uncomparable")
	}
	tk.Is(t, key(nil).Do(t.Context(), nothing), nil)
	tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1})
}

func TestNaNIsOneKey(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		key := queue.PerKey[float64](queue.New(9), 1)
		l.add(key(math.NaN()), "nan1")
		l.add(key(math.NaN()), "nan2")
		l.add(key(0), "zero")
		l.expect("nan1@0 zero@0 nan2@1")
	})
}

func TestKeysThatCameAndWentLeaveNothing(t *testing.T) {
	uses := map[string]func(*testing.T, *queue.Queue){
		"task":    func(t *testing.T, q *queue.Queue) { submit(t.Context(), q, nothing) },
		"nested":  func(t *testing.T, q *queue.Queue) { submit(t.Context(), queue.PerKey[int](q, 1)(0), nothing) },
		"refused": func(t *testing.T, q *queue.Queue) { submit(t.Context(), q.WithMaxWaiting(0), nothing) },
		"asked":   func(t *testing.T, q *queue.Queue) { q.Stats(); q.Wait(t.Context()) },
		"paused":  func(t *testing.T, q *queue.Queue) { q.Pause()() },
		"limit":   func(t *testing.T, q *queue.Queue) { q.SetLimit(5); q.SetLimit(1) },
		"gap": func(t *testing.T, q *queue.Queue) {
			q.WithSpacing(time.Millisecond).DoNow(t.Context(), nothing)
			time.Sleep(time.Millisecond / 2) // or the runtime would keep a timer and a goroutine for each
		},
		"dropped": func(t *testing.T, q *queue.Queue) {
			ctx, cancel := context.WithCancel(context.Background())
			task := submit(ctx, q, nothing)
			cancel()
			<-task.Done()
		},
	}
	for name, use := range uses {
		tk.Bubble(t, name, func(t *testing.T) {
			q := queue.New(1)
			key := queue.PerKey[int](q, 1)
			submit(t.Context(), key(-1).WithSpacing(time.Hour), nothing) // so that the table is never empty
			before := tk.LiveHeap()
			resume := q.Pause()
			for i := range 5000 {
				use(t, key(i))
			}
			resume()
			time.Sleep(time.Minute)
			synctest.Wait()
			if left := tk.LiveHeap() - before; left > 5000*64 { // a key takes four times that
				t.Errorf("%d bytes are left", left)
			}
			runtime.KeepAlive(key)
		})
	}
}

func TestKeyThatStaysKeepsNoFinishedTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(1)
		key := queue.PerKey[int](q, 1)(0)
		key.SetLimit(2)
		resume := q.Pause()
		seen := weak.Make(submit(t.Context(), key, nothing))
		resume()
		synctest.Wait()
		runtime.GC()
		tk.Collected(t, "the task", seen)
		tk.Equal(t, "limit", key.Stats().Limit, 2)
	})
}

func TestBacklogOfKeysIsSmallAndGoesAway(t *testing.T) {
	if each, left := backlog(t, 50_000, true); each > 600 || left > 100<<10 {
		t.Errorf("%.0f bytes a waiting task, and %d left at the end", each, left)
	}
}
