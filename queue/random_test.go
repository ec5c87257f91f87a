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

	"github.com/batch/batch"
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

// books holds what the calls of one random run were seen to do.
type books struct {
	t               *testing.T
	seed            uint64
	levels          []*level
	dropped, panics atomic.Int64
}

// A randomCall is a call with random settings, that fails a random number of times.
type randomCall struct {
	*books
	view                  *queue.Queue
	level                 *level
	weight                int
	failures, maxAttempts int
	exits                 bool // once it has stopped failing
	attempts, outcomes    int
}

func (b *books) newCall(rng *rand.Rand) *randomCall {
	c := &randomCall{books: b, level: b.levels[rng.IntN(len(b.levels))], weight: max(rng.IntN(8)-3, 1), failures: rng.IntN(6) - 2, maxAttempts: 1}
	c.view = c.level.view.WithPriority(rng.IntN(3)).WithWeight(c.weight).WithMaxWaiting(rng.IntN(40) - 30).
		WithSpacing(time.Duration(rng.IntN(20)-18) * time.Microsecond).WithName([]string{"", "job"}[rng.IntN(2)])
	if rng.IntN(2) == 0 {
		c.maxAttempts = 3
		c.view = c.view.WithRetry(every(time.Duration(rng.IntN(2))*time.Microsecond, c.maxAttempts))
	}
	if b.seed%4 == 1 && rng.IntN(2) == 0 {
		// Overloads are rare, since many in a row would open gaps of a second.
		overloads := rng.IntN(30) == 0
		c.view = c.view.WithAdaptiveLimit(func(error) bool { return overloads })
	}
	return c
}

func (c *randomCall) run(context.Context) error {
	if !c.level.hold(c.weight) {
		c.t.Errorf("seed %d: a limit was passed", c.seed)
	}
	defer func() {
		for l := c.level; l != nil; l = l.above {
			l.used.Add(int64(-c.weight))
		}
	}()
	runtime.Gosched()
	if c.attempts++; c.attempts <= c.failures {
		return errBusy
	}
	if c.exits {
		c.panics.Add(1)
		runtime.Goexit()
	}
	return nil
}

// check compares the outcome of c with what c did.
func (c *randomCall) check(err error) {
	var ok bool
	switch c.outcomes++; {
	case c.attempts == 0:
		c.dropped.Add(1)
		ok = errors.Is(err, queue.ErrDropped)
	case c.attempts <= c.failures:
		ok = errors.Is(err, errBusy) && !errors.Is(err, queue.ErrDropped) && (c.attempts == c.maxAttempts || errors.Is(err, context.Canceled))
	case c.exits:
		ok = errors.Is(err, batch.ErrGoexit)
	default:
		ok = err == nil
	}
	if !ok || c.outcomes != 1 || c.attempts > min(c.maxAttempts, max(c.failures, 0)+1) {
		c.t.Errorf("seed %d: %+v ended with %v", c.seed, *c, err)
	}
}

// runGroup runs a few calls in a group, which grows, and may be left early.
func (b *books) runGroup(ctx context.Context, rng *rand.Rand) {
	g := queue.NewGroup(ctx, func(ctx context.Context, c *randomCall) (int, error) { return 0, c.run(ctx) })
	left := 0
	add := func() {
		c := b.newCall(rng)
		c.exits = rng.IntN(9) == 0
		g.Add(c.view, c)
		left++
	}
	for range rng.IntN(4) {
		add()
	}
	check := func(r queue.Result[*randomCall, int]) {
		left--
		r.Item.check(r.Err)
		if errors.Is(r.Err, batch.ErrNotStarted) != (r.Item.attempts == 0) {
			b.t.Errorf("seed %d: %v after %d attempts", b.seed, r.Err, r.Item.attempts)
		}
	}
	for r := range g.Results() {
		if check(r); rng.IntN(3) == 0 {
			add()
		}
		if rng.IntN(5) == 0 {
			break
		}
	}
	for r := range g.Results() {
		check(r)
	}
	if left != 0 {
		b.t.Errorf("seed %d: %d items of a group have no outcome", b.seed, left)
	}
}

// step does one random thing. What it starts in the background is added to all.
func (b *books) step(rng *rand.Rand, all *sync.WaitGroup) {
	ctx, cancel := context.WithCancel(b.t.Context())
	if rng.IntN(3) == 0 {
		all.Go(func() { runtime.Gosched(); cancel() })
	}
	c := b.newCall(rng)
	switch action := rng.IntN(11); action {
	case 0, 1, 2, 3:
		c.exits = action == 0
		task := submit(ctx, c.view, c.run)
		tk.Jitter(rng)
		task.SetPriority(rng.IntN(3))
		all.Go(func() { _, err := task.Wait(b.t.Context()); c.check(err); cancel() })
		return
	case 4:
		c.view.SetLimit(1 + rng.IntN(c.level.maxLimit))
	case 5:
		all.Go(c.view.Pause())
	case 6:
		all.Go(func() { c.view.Wait(b.t.Context()) })
	case 7, 8:
		b.runGroup(ctx, rng)
	}
	c.check(c.view.Do(ctx, c.run))
	cancel()
}

// TestRandomSchedules checks the queue's books against what its calls did.
func TestRandomSchedules(t *testing.T) {
	for seed := range uint64(150) {
		const callers, steps = 6, 25
		root := &level{view: queue.New(4), maxLimit: 4}
		key := queue.PerKey[int](root.view, 2)
		first, second := &level{view: key(1), maxLimit: 2, above: root}, &level{view: key(2), maxLimit: 2, above: root}
		b := &books{t: t, seed: seed, levels: []*level{root, first, second, {view: queue.PerKey[int](key(1), 1)(1), maxLimit: 1, above: first}}}
		if seed%3 == 0 {
			b.levels = b.levels[:1]
		}

		var all sync.WaitGroup
		for caller := range uint64(callers) {
			all.Go(func() {
				rng := rand.New(rand.NewPCG(seed, caller))
				for range steps {
					b.step(rng, &all)
				}
			})
		}
		all.Wait()
		for _, l := range b.levels {
			got, rest := l.view.Stats(), l.view.Snapshot()
			want := queue.Stats{Limit: got.Limit, Dropped: int(b.dropped.Load()), Panics: int(b.panics.Load())}
			if err := l.view.Wait(t.Context()); got != want || err != nil || rest.Reserved+len(rest.Calls) != 0 {
				t.Fatalf("seed %d: stats %+v, want %+v; Wait: %v\n%v", seed, got, want, err, rest)
			}
		}
	}
}
