package bykey

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/stream"
)

const events, keys, limit = 20_000, 1000, 16

type event struct {
	key     int
	latency time.Duration
}

// newLog returns events with log-normal latencies. They come in runs of one key,
// and the key of rank k is drawn in proportion to 1/k to the power of skew.
func newLog(seed uint64, skew float64, run int) []event {
	rng := rand.New(rand.NewPCG(seed, 0))
	bounds, total := make([]float64, keys), 0.0
	for k := range bounds {
		total += math.Pow(float64(k+1), -skew)
		bounds[k] = total
	}
	log, key := make([]event, events), 0
	for i := range log {
		if i%run == 0 {
			key, _ = slices.BinarySearch(bounds, rng.Float64()*total)
		}
		log[i] = event{key, time.Duration(math.Exp(0.7*rng.NormFloat64()) * float64(10*time.Millisecond))}
	}
	return log
}

// floor is a time that no schedule can beat.
func floor(log []event) time.Duration {
	var all time.Duration
	ofKey := make([]time.Duration, keys)
	for _, e := range log {
		all += e.latency
		ofKey[e.key] += e.latency
	}
	return max(all/limit, slices.Max(ofKey))
}

// A consumer has the shape of Channels.
type consumer func(limit, window, n int, key func(int) int, fn func(int))

func mapByKey(limit, window, n int, key func(int) int, fn func(int)) {
	call := func(_ context.Context, i int) (int, error) { fn(i); return i, nil }
	src := stream.FromSeq(slices.Values(batch.Range(n)))
	for _, err := range stream.MapByKey(limit, src, key, call, stream.WithWindow(window)).All(context.Background()) {
		if err != nil {
			panic(err)
		}
	}
}

// overFloor returns the mean time of a consumer on three logs, as a multiple of the floor.
func overFloor(t *testing.T, consume consumer, window int, skew float64, run int) (mean float64) {
	const logs = 3
	for seed := range uint64(logs) {
		synctest.Test(t, func(t *testing.T) {
			log, start := newLog(seed, skew, run), time.Now()
			var g tk.Gauge
			next := make([]int, keys) // the lowest index that each key may still run
			consume(limit, window, len(log), func(i int) int { return log[i].key }, func(i int) {
				defer g.Enter()()
				key := log[i].key
				tk.AtLeast(t, "index of the next event of a key", i, next[key])
				next[key] = math.MaxInt
				time.Sleep(log[i].latency)
				next[key] = i + 1
			})
			tk.Equal(t, "calls", g.Calls(), events)
			tk.AtMost(t, "peak", g.Peak(), limit)
			mean += float64(time.Since(start)) / float64(floor(log)) / logs
		})
	}
	return mean
}

// With -v, this prints the rows of the table.
func TestTimeOverTheFloor(t *testing.T) {
	for _, c := range []struct {
		name string
		skew float64
		run  int
	}{{"Even", 0, 1}, {"Skewed", 1, 1}, {"In runs of ten", 0, 10}} {
		ours, theirs := overFloor(t, mapByKey, 8*limit, c.skew, c.run), overFloor(t, Channels, 8*limit, c.skew, c.run)
		oursWide, theirsWide := overFloor(t, mapByKey, 64*limit, c.skew, c.run), overFloor(t, Channels, 64*limit, c.skew, c.run)
		row := fmt.Sprintf("| %s | **%.2f** | %.2f | **%.2f** | %.2f |", c.name, ours, theirs, oursWide, theirsWide)
		t.Log(row)
		if ours >= theirs || oursWide >= theirsWide || oursWide > 1.05 {
			t.Error("a goal is missed:", row)
		}
	}
}

// BenchmarkTrivialItems shows the cost of 20,000 calls that do nothing, at limit 8.
func BenchmarkTrivialItems(b *testing.B) {
	for name, consume := range map[string]consumer{"MapByKey": mapByKey, "channels": Channels} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				consume(8, 64, events, func(i int) int { return i % 100 }, func(int) {})
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*events), "ns/item")
		})
	}
}
