package stream_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/stream"
)

// A ledger is the example's bookkeeper with trouble added, and checks on the order of what
// it is asked. It outlives a restart.
type ledger struct {
	t      *testing.T
	books  *memoryBooks
	events []event

	// These are set for each run.
	trouble       string
	at            int // the offset at which the trouble strikes
	beginShutdown func()

	mu    sync.Mutex
	rng   *rand.Rand
	aside map[int]error
	next  int // the offset after the last commit
}

// Of the events of a ledger, one is poison and one panics.
const poisonOffset, panicOffset = 17, 70

func newLedger(t *testing.T, seed int) *ledger {
	l := &ledger{t: t, rng: rand.New(rand.NewPCG(uint64(seed), 0)), aside: map[int]error{},
		books: &memoryBooks{balances: map[string]int{}, booked: map[int]bool{}}}
	for offset := range 150 { // more than the window, and than a group
		l.events = append(l.events, event{offset, fmt.Sprint(l.rng.IntN(12)), 1 + offset})
	}
	l.events[poisonOffset].amount = 0
	return l
}

// checkDone fails the test unless e is booked, or never can be.
func (l *ledger) checkDone(e event, before string) {
	if !l.books.booked[e.offset] && e.offset != poisonOffset && e.offset != panicOffset {
		l.t.Errorf("event %d is not booked before %s", e.offset, before)
	}
}

func (l *ledger) apply(ctx context.Context, e event) (int, error) {
	l.mu.Lock()
	latency, flaky := time.Duration(l.rng.IntN(500))*time.Millisecond, l.rng.IntN(20) == 0
	l.mu.Unlock()
	if err := tk.Sleep(ctx, latency); err != nil {
		return 0, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, earlier := range l.events[:e.offset] {
		if earlier.account == e.account {
			l.checkDone(earlier, fmt.Sprint("event ", e.offset, " of its account"))
		}
	}
	switch {
	case e.offset == l.at && l.trouble == "rate limit":
		storeIsDown := func(context.Context) error { return tk.ErrBoom }
		return batch.Wrap(l.books.apply, batch.WithRateLimit(storeIsDown))(ctx, e)
	case e.offset == panicOffset:
		explode()
	case e.offset == l.at && l.trouble == "shutdown":
		l.beginShutdown()
	case e.offset == l.at && l.trouble == "outage":
		time.AfterFunc(time.Hour, l.beginShutdown)
		return 0, tk.ErrBoom
	}
	balance, err := l.books.apply(ctx, e)
	if err == nil && flaky && l.trouble != "shutdown" {
		return 0, tk.ErrBoom // the write went through, and its answer was lost
	}
	return balance, err
}

func (l *ledger) setAside(_ context.Context, e event, why error) error {
	if l.trouble == "set aside" {
		return tk.ErrBoom
	}
	l.aside[e.offset] = why
	return nil
}

func (l *ledger) commit(_ context.Context, offset int) error {
	if l.trouble == "commit" && offset >= l.at {
		return tk.ErrBoom
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	tk.AtLeast(l.t, "the offset of a commit", offset, l.next)
	for _, e := range l.events[:offset+1] {
		l.checkDone(e, fmt.Sprint("the commit of ", offset))
	}
	l.next = offset + 1
	return nil
}

// run starts the consumer after the last commit, and returns the offset up to which it read.
func (l *ledger) run(trouble string, at int) (taken int, _ error) {
	shutdown, beginShutdown := context.WithCancel(l.t.Context())
	defer beginShutdown()
	l.trouble, l.at, l.beginShutdown = trouble, at, beginShutdown
	taken = l.next
	err := consume(shutdown, stream.FromSeq2(func(yield func(event, error) bool) {
		for _, e := range l.events[taken:] {
			if trouble == "read" && e.offset == at {
				yield(event{}, tk.ErrBoom)
				return
			}
			if taken++; !yield(e, nil) {
				return
			}
		}
	}), l)
	return taken, err
}

func TestLogConsumerBooksEachEventOnceAndSetsOnlyPoisonAside(t *testing.T) {
	for trouble, want := range map[string]error{
		"shutdown": nil, "outage": context.Canceled, "read": tk.ErrBoom, "set aside": tk.ErrBoom, "commit": tk.ErrBoom,
		"rate limit": tk.ErrBoom,
	} {
		tk.Bubble(t, trouble, func(t *testing.T) {
			for _, at := range []int{0, 16, 18, 63, 64, 100, 149} {
				l := newLedger(t, at)
				taken, err := l.run(trouble, at)
				if tk.Is(t, err, want); err == nil {
					tk.Equal(t, "committed after a clean end", l.next, taken)
				}
				_, err = l.run("none", 0)
				tk.Is(t, err, nil)

				balances := map[string]int{}
				for _, e := range slices.Delete(slices.Clone(l.events), panicOffset, panicOffset+1) {
					balances[e.account] += e.amount
				}
				tk.Equal(t, "balances", fmt.Sprint(l.books.balances), fmt.Sprint(balances))
				tk.Equal(t, "committed in the end", l.next, len(l.events))
				tk.Equal(t, "set aside", fmt.Sprint(slices.Sorted(maps.Keys(l.aside))), fmt.Sprint([]int{poisonOffset, panicOffset}))
				tk.Is(t, l.aside[poisonOffset], errPoison)
				tk.As[*batch.PanicError](t, l.aside[panicOffset])
			}
		})
	}
}

func TestLogConsumerShutsDownDuringAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := consume(after(t, time.Hour), stream.FromSeq(slices.Values([]event{{0, "a", 1}})), downBooks{})
		tk.Is(t, err, context.Canceled)
		tk.Equal(t, "time", time.Since(start), time.Hour+30*time.Second)
	})
}

func TestLogConsumerEndsWhenItsSourceFailsDuringAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := consume(after(t, time.Hour), func(_ context.Context, yield func(event) bool) error {
			yield(event{0, "a", 1})
			time.Sleep(time.Minute)
			return tk.ErrBoom
		}, downBooks{})
		tk.Is(t, err, tk.ErrBoom)
		tk.IsNot(t, err, context.Canceled)
		tk.Equal(t, "time", time.Since(start), time.Minute)
	})
}

// downBooks cannot be reached, and panics if it is asked to commit or to set aside.
type downBooks struct{ bookkeeper }

func (downBooks) apply(context.Context, event) (int, error) { return 0, errors.New("no route") }
