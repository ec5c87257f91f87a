package sim

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
)

var (
	report = flag.Bool("report", false, "run the peers too, print the tables, and draw the chart")
	seed   = flag.Uint64("seed", 1000, "seed of the simulated back ends")
)

// A score holds successes per second, or their share of the oracle's, and the share
// of attempts that were refused or timed out.
type score struct{ rate, refused float64 }

// drive has each client of s work off its part of the items, with retries that never
// give up. Ours makes them itself, and the others get them from outside, which leaves
// their slots free in a backoff. A run that takes 20 times as long as it should is cut off.
func drive(s *server, items int, newGate func() gate) score {
	ctx, cancel := context.WithTimeout(context.Background(), 20*s.span)
	defer cancel()
	var successes, refusals atomic.Int64
	attempt := func(ctx context.Context) error {
		err := s.serve(ctx)
		if err == nil {
			successes.Add(1)
		} else if ctx.Err() == nil {
			refusals.Add(1)
		}
		return err
	}
	var clients sync.WaitGroup
	for range 1 + s.clients {
		pass := newGate()
		clients.Go(func() {
			batch.ForEach(ctx, ceiling, batch.Range(items/(1+s.clients)),
				func(ctx context.Context, _ int) error { return pass(ctx, attempt) },
				batch.WithRetry(neverGiveUp))
		})
	}
	clients.Wait()
	good, bad := float64(successes.Load()), float64(refusals.Load())
	return score{good / min(time.Since(s.start), 20*s.span).Seconds(), bad / max(good+bad, 1)}
}

var capacities = []int{4, 32, 256}

// scores runs a contender against each kind at each capacity.
func scores(t *testing.T, kinds []kind, items int, newGate func(k kind, n int) gate) (all []score) {
	for _, k := range kinds {
		for _, n := range capacities {
			synctest.Test(t, func(*testing.T) {
				all = append(all, drive(newServer(k, n, items, *seed), items, func() gate { return newGate(k, n) }))
			})
		}
	}
	return all
}

func oracle(k kind, n int) gate { return fixed("", n/(1+k.clients)).newGate() }

// shares returns the scores of c, with its rates as shares of the best.
func (c contender) shares(t *testing.T, kinds []kind, items int, best []score) []score {
	all := scores(t, kinds, items, func(kind, int) gate { return c.newGate() })
	for i := range all {
		all[i].rate = min(all[i].rate/best[i].rate, 1) // luck on one back end makes up for no other
	}
	return all
}

func summarise(all []score) (mean score, worst float64) {
	worst = 1
	for _, s := range all {
		mean.rate += s.rate / float64(len(all))
		mean.refused += s.refused / float64(len(all))
		worst = min(worst, s.rate)
	}
	return mean, worst
}

func printRow(cells ...string) { fmt.Println("|", strings.Join(cells, " | "), "|") }

func TestAdaptiveLimit(t *testing.T) {
	for _, c := range []struct {
		name                 string
		kinds                []kind
		items                int
		mean, worst, refused float64 // the goals
	}{
		{"usual", usualKinds, 20_000, 0.90, 0.50, 0.06},
		{"usual and short", usualKinds, 2000, 0.75, 0.30, 0.10},
		{"harder", harderKinds, 10_000, 0.75, 0, 0.15},
		{"slow to refuse", slowRefusalKinds, 10_000, 0.75, 0, 0.20},
		{"other", otherKinds, 10_000, 0.75, 0, 0.15},
		{"as in nginx", nginxKinds, 5000, 0.75, 0.30, 0.15},
	} {
		t.Run(c.name, func(t *testing.T) {
			best := scores(t, c.kinds, c.items, oracle)
			all := ours.shares(t, c.kinds, c.items, best)
			mean, worst := summarise(all)
			t.Logf("mean %.2f, worst %.2f, refused %.1f%%", mean.rate, worst, 100*mean.refused)
			if mean.rate < c.mean || worst < c.worst || mean.refused > c.refused {
				t.Errorf("the goals are %.2f, %.2f and %.0f%%", c.mean, c.worst, 100*c.refused)
			}
			for i, row := range slices.Collect(slices.Chunk(all, len(capacities))) {
				cells := []string{c.kinds[i].name}
				for _, s := range row {
					cells = append(cells, fmt.Sprintf("%.2f, %.0f%%", s.rate, 100*s.refused))
				}
				t.Log(strings.Join(cells, " | "))
			}
			if *report {
				for _, peer := range peers {
					mean, worst := summarise(peer.shares(t, c.kinds, c.items, best))
					printRow(peer.name, fmt.Sprintf("%.2f, %.2f, %.0f%%", mean.rate, worst, 100*mean.refused))
				}
			}
		})
	}
}

// Whether cache hits pass for an overload can hang on the first few calls, so this
// tries many seeds. The back end is healthy, and the ceiling is the best limit.
func TestCacheHitsDoNotLowerTheLimit(t *testing.T) {
	const n, items = 32, 1500
	for _, hits := range []float64{0.35, 0.6, 0.9} {
		lowered, seeds := 0, 15
		if *report {
			seeds = 200
		}
		for i := range uint64(seeds) {
			synctest.Test(t, func(*testing.T) {
				s, q := newServer(kind{capacity: unbounded, slowdown: cacheHits(hits)}, n, items, *seed+i), newAdaptiveQueue(n)
				var calls, low atomic.Int64
				drive(s, items, func() gate {
					return func(ctx context.Context, fn func(context.Context) error) error {
						return q.Do(ctx, func(ctx context.Context) error {
							if calls.Add(1) > 100 && q.Stats().Limit < n {
								low.Add(1)
							}
							return fn(ctx)
						})
					}
				})
				if low.Load() > items/10 {
					lowered++
				}
			})
		}
		t.Logf("%.0f%% hits: the limit was below the ceiling for a tenth of the calls in %d of %d runs", 100*hits, lowered, seeds)
		if lowered > seeds/15 {
			t.Error("the goal is one run in 15")
		}
	}
}
