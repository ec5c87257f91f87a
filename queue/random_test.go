package queue_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"runtime"
	"strconv"
	"strings"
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

	// Of the tasks that nobody waits for, how many panicked or had a context that was
	// over, and how many of each kind the calls of Wait reported.
	unseenPanics, reportedPanics, orphans, reportedOrphans atomic.Int64
	oneWait                                                sync.Mutex // or each would get the same report

	awaitedPanics atomic.Int64 // Wait may report these too, if it comes before Task.Wait
}

var reportPattern = regexp.MustCompile(`(\d+) tasks? (panicked|had the context)`)

// wait calls the Wait of view, and counts what that reports.
func (b *books) wait(view *queue.Queue) {
	b.oneWait.Lock()
	defer b.oneWait.Unlock()
	for _, match := range reportPattern.FindAllStringSubmatch(fmt.Sprint(view.Wait(b.t.Context())), -1) {
		n, _ := strconv.ParseInt(match[1], 10, 64)
		if match[2] == "panicked" {
			b.reportedPanics.Add(n)
		} else {
			b.reportedOrphans.Add(n)
		}
	}
}

// abandon submits c from a run that ends at once, and never asks for its outcome.
func (b *books) abandon(c *randomCall, rng *rand.Rand, all *sync.WaitGroup) {
	c.failures, c.exits = 0, rng.IntN(3) == 0
	lenders["ForEach"](b.t.Context(), func(ctx context.Context) error {
		task := submit(ctx, c.view.WithMaxWaiting(-1), c.run)
		all.Go(func() {
			if <-task.Done(); c.attempts == 0 {
				b.dropped.Add(1)
				b.orphans.Add(1)
			} else if c.exits {
				b.unseenPanics.Add(1)
			}
		})
		tk.Jitter(rng)
		return nil
	})
}

// A randomCall is a call with random settings, that fails a random number of times.
type randomCall struct {
	*books
	view                  *queue.Queue
	level                 *level
	weight                int
	failures, maxAttempts int
	exits                 bool // once it has stopped failing
	tooLate               bool // it was added to a group that had stopped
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

// runGroup runs a few calls in a group, which grows, and may stop on an error or be left early.
func (b *books) runGroup(ctx context.Context, rng *rand.Rand) {
	g := queue.NewGroup(ctx, func(ctx context.Context, c *randomCall) (int, error) { return 0, c.run(ctx) })
	left, stops, stopped := 0, rng.IntN(2) == 0, false
	if stops {
		g.StopOnError()
	}
	add := func() {
		c := b.newCall(rng)
		c.exits = rng.IntN(9) == 0
		c.tooLate = stopped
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
		answer := answerOf(r.Err)
		cutOff := strings.Contains(fmt.Sprint(r.Err), "an item of the group failed")
		if cutOff && !stopped || stopped && answer == "failed" || r.Item.tooLate && answer != "unstarted" {
			b.t.Errorf("seed %d: %v, when the loop had seen a stop: %v", b.seed, r.Err, stopped)
		}
		stopped = stopped || stops && (answer == "failed" || answer == "panic")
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

// acquire takes the slots of c, and leaves it to two other goroutines to release them.
func (b *books) acquire(ctx context.Context, c *randomCall, all *sync.WaitGroup) {
	c.maxAttempts = 1 // whatever its view says
	release, err := c.view.Acquire(ctx)
	if err != nil {
		c.check(err)
		return
	}
	all.Go(func() {
		err := c.run(ctx)
		all.Go(func() { release(nil) })
		release(err)
		c.check(err)
	})
}

// step does one random thing. What it starts in the background is added to all.
func (b *books) step(rng *rand.Rand, all *sync.WaitGroup) {
	ctx, cancel := context.WithCancel(b.t.Context())
	if rng.IntN(3) == 0 {
		all.Go(func() { runtime.Gosched(); cancel() })
	}
	c := b.newCall(rng)
	switch action := rng.IntN(13); action {
	case 0, 1, 2, 3:
		if c.exits = action == 0 && b.seed%2 == 0; c.exits {
			b.awaitedPanics.Add(1)
		}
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
		all.Go(func() { b.wait(c.view) })
	case 7, 8:
		b.runGroup(ctx, rng)
	case 9, 10:
		b.abandon(b.newCall(rng), rng, all)
	case 11:
		b.acquire(ctx, b.newCall(rng), all)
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
		b.wait(root.view)
		tk.AtLeast(t, fmt.Sprint("seed ", seed, ": panics reported"), b.reportedPanics.Load(), b.unseenPanics.Load())
		tk.AtMost(t, fmt.Sprint("seed ", seed, ": panics reported"), b.reportedPanics.Load(), b.unseenPanics.Load()+b.awaitedPanics.Load())
		tk.Equal(t, fmt.Sprint("seed ", seed, ": orphans reported"), b.reportedOrphans.Load(), b.orphans.Load())
		for _, l := range b.levels {
			got, rest := l.view.Stats(), l.view.Snapshot()
			want := queue.Stats{Limit: got.Limit, Dropped: int(b.dropped.Load()), Panics: int(b.panics.Load())}
			if err := l.view.Wait(t.Context()); got != want || err != nil || rest.Reserved+len(rest.Calls) != 0 {
				t.Fatalf("seed %d: stats %+v, want %+v; Wait: %v\n%v", seed, got, want, err, rest)
			}
		}
	}
}
