package stream_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/stream"
)

// TestRandomSchedules checks two chained stages against what their calls did.
// The second is a MapByKey in half of the runs.
func TestRandomSchedules(t *testing.T) {
	for seed := range uint64(3000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		n, limit, window, unordered := rng.IntN(40), 1+rng.IntN(6), 1+rng.IntN(12), rng.IntN(3) == 0
		failAt, breakAt, cancelAt, stopAt := rng.IntN(80), rng.IntN(160), rng.IntN(160), rng.IntN(80)
		keyed, keys := seed%2 == 1, batch.Range(n)
		if keyed {
			distinct := 1 + rng.IntN(6)
			for i := range keys {
				keys[i] = rng.IntN(distinct)
			}
		}
		fail := []func() error{boom, explode, exit}[rng.IntN(3)]
		opts := []stream.Option{stream.WithWindow(window)}
		if unordered {
			opts = append(opts, stream.Unordered())
		}

		ctx, cancel := context.WithCancel(t.Context())
		stop, shutDown := context.WithCancel(t.Context())
		jobs := filled(n)
		var g, upstream tk.Gauge
		var taken, delivered, overfull, disorder atomic.Int64
		first := stream.Map(3, stream.FromChan(jobs).Until(stop), func(_ context.Context, i int) (int, error) {
			defer upstream.Enter()()
			tk.Jitter(rand.New(rand.NewPCG(seed, uint64(i))))
			return i, nil
		})
		watched := func(ctx context.Context, yield func(int) bool) error {
			return first(ctx, func(i int) bool {
				if taken.Add(1)-delivered.Load() > int64(window) {
					overfull.Add(1)
				}
				return yield(i)
			})
		}
		calls := make([]int, n)
		succeeded := make([]bool, n) // no lock: a call must see the writes of those before it with its key
		fn := func(_ context.Context, i int) (int, error) {
			defer g.Enter()()
			calls[i]++
			for before := range i {
				if keys[before] == keys[i] && !succeeded[before] {
					disorder.Add(1)
				}
			}
			tk.Jitter(rand.New(rand.NewPCG(uint64(i), seed)))
			if i == cancelAt {
				cancel()
			}
			if i == stopAt {
				shutDown()
			}
			if i == failAt {
				return 0, fail()
			}
			succeeded[i] = true
			return i, nil
		}
		second := stream.Map(limit, watched, fn, opts...)
		if keyed {
			second = stream.MapByKey(limit, watched, func(i int) int { return keys[i] }, fn, opts...)
		}

		var got []int
		left := false
		err := second(ctx, func(i int) bool {
			tk.Jitter(rng)
			got, left = append(got, i), len(got) == breakAt
			delivered.Add(1)
			return !left
		})
		cancelled, stopped := ctx.Err() != nil, stop.Err() != nil
		cancel()
		shutDown()

		check := func(ok bool, what string) {
			if !ok {
				t.Fatalf("seed %d: %s: got %v, calls %v, error %v", seed, what, got, calls, err)
			}
		}
		check(g.Peak() <= min(limit, window) && overfull.Load() == 0, "bounds")
		check(g.Now() == 0 && upstream.Now() == 0, "join")
		check(disorder.Load() == 0 && !slices.Contains(calls, 2), "each item runs once, after those before it with its key")
		check(keyed || slices.Equal(calls[:g.Calls()], slices.Repeat([]int{1}, g.Calls())), "the started items are a prefix")
		check(unordered || slices.Equal(got, batch.Range(len(got))), "order")
		check(len(slices.Compact(slices.Sorted(slices.Values(got)))) == len(got), "each result comes once")
		var item *batch.ItemError
		failed := errors.As(err, &item) && item.Index == failAt
		switch {
		case left:
			check(err == nil || errors.As(err, new(*batch.PanicError)), "after a break")
		case errors.Is(err, context.Canceled):
			check(cancelled, "cancellation")
		case failAt < n-len(jobs):
			check(failed && (unordered || len(got) == failAt), "failure")
		default:
			check(err == nil && len(got) == n-len(jobs) && (stopped || len(jobs) == 0), "success")
		}
	}
}
