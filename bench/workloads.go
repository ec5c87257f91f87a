package main

import (
	"context"
	"runtime"
	"slices"
	"time"
)

// A workload is one row of the tables.
type workload struct {
	name     string
	rivals   []rival
	n, limit int
	fn       work
	sleep    time.Duration // before each call of fn
	goal     float64       // our time over the fastest peer's, at most
}

func workloads() []workload {
	cores := runtime.GOMAXPROCS(0)
	return []workload{
		{"`Map`, 50,000 trivial items, limit = cores", mappers, 50_000, cores, trivial, 0, 1.00},
		{"`Map`, 8 trivial items, limit 4", mappers, 8, 4, trivial, 0, 0.80},
		{"`Map`, 1,000 trivial items, limit 1,000", mappers, 1000, 1000, trivial, 0, 0.10},
		{"`Map`, 5,000 × 1 µs of CPU, limit = cores", mappers, 5000, cores, burn(time.Microsecond), 0, 1.05},
		{"`Map`, 10,000 sleeps of 1 ms, limit 1,000", mappers, 10_000, 1000, trivial, time.Millisecond, 1.05},
		{"`stream.Map`, 20,000 trivial items, limit 8", streamers, 20_000, 8, trivial, 0, 0.35},
		{"`stream.Map`, 2,000 × 10 µs of CPU, limit = cores", streamers, 2000, cores, burn(10 * time.Microsecond), 0, 0.85},
		{"`queue.Submit`, 20,000 trivial tasks, limit 8", submitters, 20_000, 8, trivial, 0, 0.75},
		{"`queue.Do`, 16,000 yields from 16 goroutines, limit 4", gates, 16_000, 4, yieldOnce, 0, 1.15},
	}
}

func trivial(_ context.Context, item int) (int, error) { return 2*item + 1, nil }

func yieldOnce(ctx context.Context, item int) (int, error) {
	runtime.Gosched()
	return trivial(ctx, item)
}

// burn returns work that takes about d on this machine. Its result depends on
// every step, so that none can be skipped.
func burn(d time.Duration) work {
	const probe = 1_000_000
	took := make([]time.Duration, 9)
	for i := range took {
		start := time.Now()
		runtime.KeepAlive(scramble(i, probe))
		took[i] = time.Since(start)
	}
	steps := int(probe * d / slices.Min(took))
	return func(_ context.Context, item int) (int, error) { return scramble(item, steps), nil }
}

//go:noinline
func scramble(x, steps int) int {
	for range steps {
		x = (x^x>>7)*1_000_003 + 1
	}
	return x
}
