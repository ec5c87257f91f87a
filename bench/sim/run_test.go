package sim

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errRefused = errors.New("503")

// A score is how a limiter did on one back end.
type score struct {
	successes float64
	refused   float64 // the share of the attempts, chance and outages aside
	crowding  float64 // calls for each worker
	lost      int     // items that ran out of retries
}

// drive gives the clients of b that many items, or as many as they get through until ctx
// ends. It must be called on a fake clock.
func drive(ctx context.Context, b backEnd, items int, newGate func() gate) score {
	var mu sync.Mutex
	var taken, lost atomic.Int64
	var callers sync.WaitGroup
	s, start := newServer(b), time.Now()
	for range 1 + b.otherClients {
		pass := newGate()
		for range b.ceiling {
			callers.Go(func() {
				var item int
				attempt := func(context.Context) error {
					mu.Lock()
					took, ok := s.call(time.Since(start), item)
					mu.Unlock()
					if time.Sleep(took); !ok {
						return errRefused
					}
					return nil
				}
				for ctx.Err() == nil {
					if item = int(taken.Add(1)); item > items {
						return
					}
					if pass(ctx, attempt) != nil && ctx.Err() == nil {
						lost.Add(1)
					}
				}
			})
		}
	}
	callers.Wait()
	return score{s.successes, s.refusals / max(s.successes+s.refusals, 1), s.crowding, int(lost.Load())}
}

// keepBusy keeps each client of b supplied with items for the length of the run.
func keepBusy(b backEnd, newGate func() gate) score {
	ctx, cancel := context.WithTimeout(context.Background(), b.length)
	defer cancel()
	return drive(ctx, b, math.MaxInt, newGate)
}

// run returns the score of c on b, when items are retried until they succeed.
func run(t *testing.T, b backEnd, c contender) (s score) {
	synctest.Test(t, func(*testing.T) {
		s = keepBusy(b, func() gate { return c.newGate(client{b.ceiling, neverGiveUp, b.pause}) })
	})
	return s
}

// lostItems returns how many items of a job c loses on b, with ten attempts for each.
func lostItems(t *testing.T, b backEnd, items int, c contender) (lost int) {
	synctest.Test(t, func(*testing.T) {
		lost = drive(context.Background(), b, items, func() gate { return c.newGate(client{b.ceiling, tenAttempts, b.pause}) }).lost
	})
	return lost
}

// bestFixed returns the most successes that a fixed limit gets on b, however many of its
// attempts are refused. From each client's part of the capacity, it doubles the limit for
// as long as that pays, and then halves it likewise.
func bestFixed(t *testing.T, b backEnd) float64 {
	const worthwhile = 1.01
	successes := func(limit int) float64 {
		limited := b
		limited.ceiling = limit // further callers would only wait
		return max(run(t, limited, fixed(limit)).successes, 1)
	}
	if b.overload == nothing {
		return successes(b.ceiling)
	}
	first := max(b.capacity/(1+b.otherClients), 1)
	best := successes(first)
	pays := func(limit int) bool {
		before := best
		best = max(best, successes(limit))
		return best > worthwhile*before
	}
	limit := first
	for limit < b.ceiling && pays(min(2*limit, b.ceiling)) {
		limit *= 2
	}
	if limit == first {
		for limit > 1 && pays(limit/2) {
			limit /= 2
		}
	}
	return best
}
