package queue_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

// A timeline notes when calls start, on the fake clock.
type timeline struct {
	t      *testing.T
	zero   time.Time
	enter  door
	mu     sync.Mutex
	starts []start
}

type start struct {
	at   time.Duration
	name string
}

// eachDoor runs f on a fake clock once for each way to wait in line.
func eachDoor(t *testing.T, f func(*testing.T, *timeline)) { eachOf(t, doors, f) }

func eachOf(t *testing.T, doors map[string]door, f func(*testing.T, *timeline)) {
	for name, enter := range doors {
		tk.Bubble(t, name, func(t *testing.T) { f(t, &timeline{t: t, zero: time.Now(), enter: enter}) })
	}
}

// work returns a call that notes its start and takes a second.
func (l *timeline) work(name string) work {
	return func(context.Context) error {
		defer time.Sleep(time.Second)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.starts = append(l.starts, start{time.Since(l.zero), name})
		return nil
	}
}

// add makes one call for each name, in that order.
func (l *timeline) add(q *queue.Queue, names ...string) { l.addUnder(l.t.Context(), q, names...) }

func (l *timeline) addUnder(ctx context.Context, q *queue.Queue, names ...string) {
	for _, name := range names {
		go l.enter(ctx, q, l.work(name))
		synctest.Wait()
	}
}

// expect lets an hour pass, and then compares the starts with a list of "name@seconds".
func (l *timeline) expect(want string) {
	l.t.Helper()
	time.Sleep(time.Hour)
	l.mu.Lock()
	defer l.mu.Unlock()
	slices.SortFunc(l.starts, func(a, b start) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.name, b.name)) })
	var got []string
	for _, s := range l.starts {
		got = append(got, fmt.Sprint(s.name, "@", s.at.Seconds()))
	}
	tk.Equal(l.t, "starts", strings.Join(got, " "), want)
}

func endsAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestViewsCombineAndTheLaterWins(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(2)
		time.AfterFunc(time.Second, q.Pause())
		l.add(q, "plain")
		l.add(q.WithSpacing(time.Hour).WithMaxWaiting(0).WithWeight(9).WithPriority(1).WithWeight(-4).WithMaxWaiting(-1).WithSpacing(-1), "undone")
		l.add(q.WithSpacing(5*time.Second).WithWeight(2).WithPriority(2), "all")
		l.expect("all@1 plain@6 undone@6")
	})
}

func TestLightCallsWaitBehindAHeavyOne(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(4)
		l.add(q.WithWeight(2), "a")
		l.add(q.WithWeight(3), "heavy")
		l.add(q, "b", "c")
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 4, Running: 2, Waiting: 3})
		l.add(q.WithPriority(1), "urgent")
		l.expect("a@0 urgent@0 b@1 heavy@1 c@2")
	})
}

func TestLightCallsGoOnWhenTheHeavyHeadIsDropped(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		for _, q := range []*queue.Queue{queue.New(3), queue.PerKey[int](queue.New(9), 3)(0), queue.PerKey[int](queue.New(3), 9)(0)} {
			l.add(q, "a")
			l.addUnder(endsAfter(t, time.Second/2), q.WithWeight(3), "heavy")
			l.add(q, "b")
		}
		l.expect("a@0 a@0 a@0 b@0.5 b@0.5 b@0.5")
	})
}

func TestCallHeavierThanTheLimitRunsAlone(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(2)
		l.add(q, "a")
		l.add(q.WithWeight(math.MaxInt), "huge1", "huge2")
		l.add(q.WithWeight(0), "b", "c", "d")
		l.expect("a@0 huge1@1 huge2@2 b@3 c@3 d@4")
	})
}

func TestNoWeightOverflows(t *testing.T) {
	q := queue.New(math.MaxInt)
	var descend func(depth int)
	descend = func(depth int) {
		q.WithWeight(math.MaxInt).DoNow(t.Context(), func(ctx context.Context) error {
			if depth < 5 {
				descend(depth + 1)
			}
			tk.Equal(t, "running", q.Stats().Running, math.MaxInt)
			tk.Is(t, q.WithMaxWaiting(0).Do(ctx, nothing), queue.ErrFull)
			return nil
		})
	}
	descend(1)
	tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: math.MaxInt, Dropped: 5})
}

func TestFullLineRefusesAtOnce(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(1).WithMaxWaiting(2)
		l.add(q, "a", "b", "c")
		err := l.enter(t.Context(), q.WithPriority(9), l.work("refused"))
		tk.Is(t, err, queue.ErrFull, queue.ErrDropped)
		tk.Equal(t, "message", err.Error(), "queue: dropped: too many calls are waiting")
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 1, Running: 1, Waiting: 2, Dropped: 1})
		tk.Equal(t, "time", time.Since(l.zero), 0)

		tk.IsNot(t, l.enter(endsAfter(t, 0), q, nothing), queue.ErrFull)
		tk.Is(t, q.DoNow(t.Context(), nothing), nil)
		l.add(q.WithMaxWaiting(-1), "uncapped")
		time.Sleep(2500 * time.Millisecond)
		l.add(q, "later")
		l.expect("a@0 b@1 c@2 uncapped@3 later@4")
	})
}

func TestRefusedTaskIsDoneWhenSubmitReturns(t *testing.T) {
	q := queue.New(1)
	q.Pause()
	select {
	case <-submit(t.Context(), q.WithMaxWaiting(0), nothing).Done():
	default:
		t.Error("the task is not done")
	}
}

func TestNowOrNever(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(3)
		try := q.WithMaxWaiting(0)
		l.add(try, "free")
		l.add(q.WithWeight(3), "heavy")
		l.add(try, "behind")
		l.add(try.WithPriority(1), "ahead")
		l.add(try.WithPriority(1).WithWeight(2), "no room")
		l.expect("ahead@0 free@0 heavy@1")
		tk.Equal(t, "dropped", q.Stats().Dropped, 2)
	})
}

func TestGapFollowsEachStart(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(9)
		l.add(q.WithSpacing(10*time.Second), "a")
		l.add(q.WithSpacing(time.Second/2), "b")
		l.add(q, "c", "d")
		time.Sleep(2 * time.Second)
		tk.Equal(t, "stats in a gap", q.Stats(), queue.Stats{Limit: 9, Waiting: 3})
		l.expect("a@0 b@10 c@10.5 d@10.5")
	})
}

func TestGapsFollowPrioritiesAndPauses(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(9).WithSpacing(2 * time.Second)
		l.add(q, "a", "b", "c")
		l.add(q.WithPriority(1), "urgent")
		time.Sleep(3 * time.Second)
		time.AfterFunc(7*time.Second, q.Pause())
		l.expect("a@0 urgent@2 b@10 c@12")
	})
}

func TestDroppedCallUsesNoTurn(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(9).WithSpacing(10 * time.Second)
		l.add(q, "a")
		l.addUnder(endsAfter(t, time.Second), q, "dropped in line")
		l.addUnder(&tk.Context{Context: endsAfter(t, time.Second), Deaf: true}, q, "dropped with its slot")
		l.add(q.WithMaxWaiting(0), "refused")
		l.add(q, "b")
		l.expect("a@0 b@10")
	})
}

func TestDoNowIgnoresAGapButOpensOne(t *testing.T) {
	eachDoor(t, func(t *testing.T, l *timeline) {
		q := queue.New(9).WithSpacing(10 * time.Second)
		l.add(q, "a", "b")
		time.Sleep(3 * time.Second)
		q.DoNow(t.Context(), l.work("now"))
		l.expect("a@0 now@3 b@13")
	})
}
