package queue_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

func TestSnapshotShowsWhyEachKeyIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		q := queue.New(64)
		key := queue.PerKey[string](q.WithName("not inherited"), 1)
		submit(ctx, key("slow").WithName("export"), sleep(time.Hour))
		key("paused").Pause()
		submit(ctx, key("gap").WithSpacing(time.Minute), nothing)
		submit(ctx, key("backoff").WithName("sync").WithRetry(every(4*time.Second, 9)), fail)
		key("fallen").SetLimit(8)
		submit(ctx, key("fallen").WithAdaptiveLimit(isBusy), sleep(time.Hour))
		submit(ctx, queue.PerKey[int](key("slow"), 3)(7), nothing)
		time.Sleep(9 * time.Second)
		for _, name := range []string{"slow", "paused", "gap", "backoff", "fallen"} {
			submit(ctx, key(name).WithName(""), nothing)
		}
		submit(ctx, key("slow").WithName("import").WithPriority(1), nothing)
		time.Sleep(1500 * time.Millisecond)

		tk.Equal(t, "snapshot", fmt.Sprint(q.Snapshot()), `queue: limit 64, running 2, waiting 8
  key "backoff": limit 1, waiting 2, kept by backoffs 1
    call "sync": waiting for 2.5s, attempt 4
  key "fallen": limit 1 (ceiling 8), running 1, waiting 1
  key "gap": limit 1, waiting 1, gap 49.5s
  key "paused": limit 1, waiting 1, pauses 1
  key "slow": limit 1, running 1, waiting 3
    call "export": running for 10.5s
    call "import": waiting for 1.5s
    key "7": limit 3, waiting 1`)
		tk.Equal(t, "snapshot of a key", key("gap").Snapshot().String(), `key "gap": limit 1, waiting 1, gap 49.5s`)
		text, err := json.Marshal(key("backoff").Snapshot())
		tk.Is(t, err, nil)
		tk.Equal(t, "JSON", string(text), `{"Key":"backoff","Limit":1,"Running":0,"Waiting":2,"Reserved":1,"Pauses":0,"Gap":0,`+
			`"Calls":[{"Name":"sync","Running":false,"Attempt":4,"For":2500000000}],"Keys":null}`)
		cancel()
		tk.Is(t, q.Wait(t.Context()), nil)
	})
}

func TestNamedCallIsTimedFromItsStartAndListedUntilItsEnd(t *testing.T) {
	for name, enter := range allDoors {
		tk.Bubble(t, name, func(t *testing.T) {
			q := queue.New(1)
			time.AfterFunc(time.Minute, q.Pause())
			go enter(endsAfter(t, time.Second), q.WithName("dropped"), nothing)
			tk.Is(t, enter(t.Context(), q.WithName("refused").WithMaxWaiting(0), nothing), queue.ErrFull)
			enter(t.Context(), q.WithName("job"), func(context.Context) error {
				time.Sleep(time.Second)
				tk.EqualSlices(t, "calls", q.Snapshot().Calls, []queue.Call{{Name: "job", Running: true, Attempt: 1, For: time.Second}})
				return nil
			})
			tk.Equal(t, "afterwards", q.Snapshot().String(), "queue: limit 1")
		})
	}
}

func TestCallInABackoffIsTimedFromTheEndOfItsAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(1)
		submit(t.Context(), q.WithName("job").WithRetry(every(time.Hour, 2)), func(context.Context) error {
			time.Sleep(time.Minute)
			return errBusy
		})
		time.Sleep(time.Minute + time.Second)
		tk.Equal(t, "call", q.Snapshot().Calls[0], queue.Call{Name: "job", Attempt: 2, For: time.Second})
		tk.Is(t, q.Wait(t.Context()), nil)
	})
}

func TestSnapshotShowsTheGapThatEndsLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(1)
		for _, d := range []time.Duration{time.Minute, time.Hour, time.Second} {
			q.WithSpacing(d).DoNow(t.Context(), nothing)
		}
		tk.Equal(t, "gap", q.Snapshot().Gap, time.Hour)
		time.Sleep(2 * time.Hour)
		tk.Equal(t, "gap afterwards", q.Snapshot().Gap, 0)
		q.WithSpacing(math.MaxInt64).DoNow(t.Context(), nothing)
		tk.AtLeast(t, "an endless gap", q.Snapshot().Gap, 100*365*24*time.Hour)
	})
}

// addsUp checks s and those below it, given that every call has a name and a weight of 1.
func addsUp(t *testing.T, s queue.Snapshot) {
	running, waiting := 0, 0
	for _, c := range s.Calls {
		if c.Running {
			running++
		} else {
			waiting++
		}
	}
	for _, key := range s.Keys {
		addsUp(t, key)
		running, waiting = running+key.Running, waiting+key.Waiting
	}
	sorted := slices.IsSortedFunc(s.Keys, func(a, b queue.Snapshot) int { return strings.Compare(a.Key, b.Key) })
	if running != s.Running || waiting != s.Waiting || s.Running+s.Reserved > s.Limit || s.Reserved > s.Waiting || !sorted {
		t.Fatalf("this does not add up:\n%v", s)
	}
}

func TestSnapshotsUnderLoadAddUp(t *testing.T) {
	q := queue.New(6).WithRetry(every(time.Microsecond, 3))
	key := queue.PerKey[int](q, 2)
	views := []*queue.Queue{q, key(0), key(1), key(2), queue.PerKey[int](key(0), 1)(0)}
	var callers sync.WaitGroup
	defer callers.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for i := range uint64(12) {
		callers.Go(func() {
			enter, rng := allDoors[[]string{"Do", "Submit", "Group"}[i%3]], rand.New(rand.NewPCG(i, 0))
			for ctx.Err() == nil {
				enter(ctx, views[rng.IntN(len(views))].WithName("job"), func(context.Context) error {
					tk.Jitter(rng)
					return []error{nil, errBusy}[rng.IntN(2)]
				})
			}
		})
	}
	for busy := 0; busy < 1000; runtime.Gosched() {
		s := q.Snapshot()
		addsUp(t, s)
		if s.Running > 0 && s.Waiting > 0 {
			busy++
		}
	}
}

// A stringer is a key whose String method does what it is given.
type stringer struct{ text func() string }

func (s *stringer) String() string { return s.text() }

func TestOddKeysAndNamesStayText(t *testing.T) {
	q := queue.New(1)
	q.Pause()
	key := queue.PerKey[any](q, 1)
	const forged = "a\r\n  key \"b\": limit 1\x1b[2J\u009b\u202e\u2028\xff%d"
	for _, k := range []any{
		forged, "", nil, math.NaN(),
		&stringer{func() string { panic("kaboom\n") }},
		&stringer{func() string { return fmt.Sprint("waiting=", q.Stats().Waiting) }},
	} {
		submit(t.Context(), key(k).WithName(forged), nothing)
	}
	s := q.Snapshot()
	var keys []string
	for _, k := range s.Keys {
		keys = append(keys, k.Key)
		tk.Equal(t, "name", k.Calls[0].Name, forged)
	}
	tk.Equal(t, "keys", strings.Join(keys, "|"), "|%!v(PANIC=String method: kaboom\n)|<nil>|NaN|"+forged+"|waiting=6")
	for _, s := range []queue.Snapshot{s, key(forged).Snapshot()} {
		lines := strings.Split(s.String(), "\n")
		tk.Equal(t, "lines", len(lines), 1+len(s.Calls)+2*len(s.Keys))
		tk.EqualSlices(t, "unprintable runes", slices.DeleteFunc([]rune(strings.Join(lines, "")), unicode.IsPrint), nil)
	}
}

func TestNamesAndSnapshotsLeaveNothing(t *testing.T) {
	q := queue.New(1)
	key := queue.PerKey[int](q, 1)
	var tasks []*queue.Task[int]
	before := tk.LiveHeap()
	for i := range 2000 {
		tk.Equal(t, "an unused key", key(i).Snapshot().String(), fmt.Sprintf(`key "%d": limit 1`, i))
		tasks = append(tasks, submit(t.Context(), q.WithName(strings.Repeat("x", 16<<10)), nothing))
	}
	tk.Is(t, q.Wait(t.Context()), nil)
	if grew := tk.LiveHeap() - before; grew > 1<<20 {
		t.Errorf("%d of 32 MB are still held", grew)
	}
	tk.Equal(t, "snapshot", q.Snapshot().String(), "queue: limit 1")
	runtime.KeepAlive(tasks)
}
