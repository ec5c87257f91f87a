package stream_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/stream"
)

// A ledger is what the consumer of the example writes to. It outlives a restart.
type ledger struct {
	log     []event
	mu      sync.Mutex
	applied []bool
	next    int // the offset behind the last commit
}

// run starts the consumer behind the last commit, and has trouble strike at an offset.
func (l *ledger) run(t *testing.T, rng *rand.Rand, trouble string, at int) error {
	ctx, crash := context.WithCancel(t.Context())
	defer crash()
	shutdown, beginShutdown := context.WithCancel(t.Context())
	defer beginShutdown()

	taken, due := l.next, map[string][]int{} // due holds each account's offsets that this run has yet to apply
	for _, e := range l.log[l.next:] {
		due[e.account] = append(due[e.account], e.offset)
	}
	log := stream.FromSeq2(func(yield func(event, error) bool) {
		for _, e := range l.log[taken:] {
			if trouble == "read" && e.offset == at {
				yield(event{}, tk.ErrBoom)
				return
			}
			if taken++; !yield(e, nil) {
				return
			}
		}
	})
	latencies, flaky := rng.Perm(len(l.log)), make([]bool, len(l.log))
	for i := range flaky {
		flaky[i] = rng.IntN(5) == 0
	}
	apply := func(ctx context.Context, e event) (int, error) {
		if err := tk.Sleep(ctx, time.Duration(latencies[e.offset])*time.Second/10); err != nil {
			return 0, err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		tk.Equal(t, "the next event of "+e.account, e.offset, due[e.account][0])
		switch {
		case flaky[e.offset]:
			flaky[e.offset] = false
			return 0, tk.ErrBoom
		case e.offset != at:
		case trouble == "error":
			return 0, tk.ErrBoom
		case trouble == "panic":
			explode()
		case trouble == "crash":
			crash()
		case trouble == "shutdown":
			beginShutdown()
		}
		l.applied[e.offset], due[e.account] = true, due[e.account][1:]
		return e.offset, nil
	}
	commit := func(offset int) error {
		if trouble == "commit" && offset >= at {
			return tk.ErrBoom
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		tk.Equal(t, "the commit moves forward", offset >= l.next, true)
		tk.Equal(t, "the commit skips an event", slices.Contains(l.applied[:offset+1], false), false)
		l.next = offset + 1
		return nil
	}

	err := consume(ctx, shutdown, log, apply, commit)
	if err == nil {
		tk.Equal(t, "committed after a clean end", l.next, taken)
	}
	return err
}

func TestLogConsumerLosesNothingAcrossRestarts(t *testing.T) {
	const events = 120 // more than the window
	for seed, trouble := range []string{"error", "panic", "crash", "shutdown", "read", "commit"} {
		tk.Bubble(t, trouble, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(uint64(seed), 0))
			for at := 0; at < events; at += 1 + at/10 {
				l := &ledger{applied: make([]bool, events)}
				for offset := range events {
					l.log = append(l.log, event{offset: offset, account: fmt.Sprint(rng.IntN(12))})
				}
				tk.Equal(t, "the run ends without an error", l.run(t, rng, trouble, at) == nil, trouble == "shutdown")
				l.run(t, rng, trouble, at+rng.IntN(events-at))
				tk.Is(t, l.run(t, rng, "none", 0), nil)
				tk.Equal(t, "committed in the end", l.next, events)
			}
		})
	}
}
