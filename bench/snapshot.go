package main

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/batch/batch/queue"
)

// A stopwatch is a key that notes when it is formatted. That is the first thing that
// a snapshot of it does once it has let go of the lock.
type stopwatch struct{ formatted time.Time }

func (w *stopwatch) String() string {
	w.formatted = time.Now()
	return "stopwatch"
}

// printSnapshots shows what a snapshot costs, of keys that each have a named task waiting.
func printSnapshots(rounds int) error {
	printHeader("Snapshots", "Keys", "ms under the lock", "ms in all")
	for _, n := range []int{10_000, 100_000} {
		watch := new(stopwatch)
		top := queue.PerKey[*stopwatch](queue.New(8), 8)(watch)
		key := queue.PerKey[int](top, 1)
		top.Pause()
		for i := range n {
			queue.Submit(context.Background(), key(i).WithName("job"), func(ctx context.Context) (int, error) { return trivial(ctx, i) })
		}
		var locked, took []time.Duration
		for range rounds {
			runtime.GC()
			start := time.Now()
			if s := top.Snapshot(); len(s.Keys) != n {
				return fmt.Errorf("a snapshot of %d keys has %d", n, len(s.Keys))
			}
			locked, took = append(locked, watch.formatted.Sub(start)), append(took, time.Since(start))
		}
		printRow(fmt.Sprint(n), fmt.Sprintf("%.1f", median(locked).Seconds()*1000), fmt.Sprintf("%.1f", median(took).Seconds()*1000))
	}
	return nil
}
