package queue_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

// A level is a queue or key, with the slots that calls were seen to hold in it.
type level struct {
	view     *queue.Queue
	maxLimit int
	above    *level
	used     atomic.Int64
}

// hold notes that a call takes slots of l and of the levels above, and says
// whether they had room.
func (l *level) hold(weight int) (ok bool) {
	if l == nil {
		return true
	}
	used := int(l.used.Add(int64(weight)))
	return l.above.hold(weight) && (used <= l.maxLimit || used == weight)
}

// TestRandomSchedules checks the queue's books against what its calls did.
func TestRandomSchedules(t *testing.T) {
	for seed := range uint64(150) {
		const callers, steps = 6, 25
		root := &level{view: queue.New(4), maxLimit: 4}
		key := queue.PerKey[int](root.view, 2)
		first, second := &level{view: key(1), maxLimit: 2, above: root}, &level{view: key(2), maxLimit: 2, above: root}
		levels := []*level{root, first, second, {view: queue.PerKey[int](key(1), 1)(1), maxLimit: 1, above: first}}
		if seed%3 == 0 {
			levels = levels[:1]
		}

		var dropped, panics atomic.Int64
		var all sync.WaitGroup
		for caller := range uint64(callers) {
			all.Go(func() {
				rng := rand.New(rand.NewPCG(seed, caller))
				for range steps {
					ctx, cancel := context.WithCancel(t.Context())
					l, weight, action := levels[rng.IntN(len(levels))], max(rng.IntN(8)-3, 1), rng.IntN(9)
					view := l.view.WithPriority(rng.IntN(3)).WithWeight(weight).WithMaxWaiting(rng.IntN(40) - 30).
						WithSpacing(time.Duration(rng.IntN(20)-18) * time.Microsecond)
					if seed%4 == 1 && rng.IntN(2) == 0 {
						view = view.WithAdaptiveLimit(func(error) bool { return true })
					}
					calls := 0
					fn := func(context.Context) error {
						if !l.hold(weight) {
							t.Errorf("seed %d: a limit was passed", seed)
						}
						defer func() {
							for l := l; l != nil; l = l.above {
								l.used.Add(int64(-weight))
							}
						}()
						calls++
						runtime.Gosched()
						if action == 0 {
							panics.Add(1)
							runtime.Goexit()
						}
						return nil
					}
					check := func(err error) {
						cancel()
						if errors.Is(err, queue.ErrDropped) {
							dropped.Add(1)
							calls++
						}
						if calls != 1 {
							t.Errorf("seed %d: %d runs and drops of one call", seed, calls)
						}
					}
					if rng.IntN(3) == 0 {
						all.Go(func() { runtime.Gosched(); cancel() })
					}
					switch action {
					case 0, 1, 2, 3:
						task := submit(ctx, view, fn)
						tk.Jitter(rng)
						task.SetPriority(rng.IntN(3))
						all.Go(func() { _, err := task.Wait(t.Context()); check(err) })
						continue
					case 4:
						view.SetLimit(1 + rng.IntN(l.maxLimit))
					case 5:
						all.Go(view.Pause())
					case 6:
						all.Go(func() { view.Wait(t.Context()) })
					}
					check(view.Do(ctx, fn))
				}
			})
		}
		all.Wait()
		for _, l := range levels {
			got := l.view.Stats()
			want := queue.Stats{Limit: got.Limit, Dropped: int(dropped.Load()), Panics: int(panics.Load())}
			if err := l.view.Wait(t.Context()); got != want || (err != nil) != (want.Panics > 0) {
				t.Fatalf("seed %d: stats %+v, want %+v; Wait: %v", seed, got, want, err)
			}
		}
	}
}
