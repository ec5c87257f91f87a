package main

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

// A workload is one row of the tables.
type workload struct {
	name     string
	rivals   []rival
	n, limit int
	fn       work
	sleep    time.Duration // before each call of fn
	busy     bool          // other goroutines keep the processors busy, and each call starts a goroutine
	goal     float64       // our time over the fastest peer's, at most; 0 for no goal
}

func workloads() []workload {
	cores := runtime.GOMAXPROCS(0)
	withErrgroup := func(ours rival) []rival { return []rival{ours, mappers[1]} }
	return append([]workload{
		{name: "`Map`, 50,000 trivial items, limit = cores", rivals: mappers, n: 50_000, limit: cores, fn: trivial, goal: 1.00},
		{name: "`Map`, 8 trivial items, limit 4", rivals: mappers, n: 8, limit: 4, fn: trivial, goal: 0.80},
		{name: "`Map`, 1,000 trivial items, limit 1,000", rivals: mappers, n: 1000, limit: 1000, fn: trivial, goal: 0.10},
		{name: "`Map`, 5,000 × 1 µs of CPU, limit = cores", rivals: mappers, n: 5000, limit: cores, fn: burn(time.Microsecond), goal: 1.05},
		{name: "`Map`, 10,000 sleeps of 1 ms, limit 1,000", rivals: mappers, n: 10_000, limit: 1000, fn: trivial, sleep: time.Millisecond, goal: 1.05},
		{name: "`Map`, 100 requests of 50 ms, limit 100, busy process", rivals: withErrgroup(mappers[0]),
			n: 100, limit: 100, fn: trivial, sleep: 50 * time.Millisecond, busy: true, goal: 1.20},
		{name: "`stream.Map`, 100 requests of 50 ms, limit 100, busy process", rivals: withErrgroup(streamers[0]),
			n: 100, limit: 100, fn: trivial, sleep: 50 * time.Millisecond, busy: true, goal: 1.20},
		{name: "`stream.Map`, 20,000 trivial items, limit 8", rivals: streamers, n: 20_000, limit: 8, fn: trivial, goal: 0.35},
		{name: "`stream.Map`, 2,000 × 10 µs of CPU, limit = cores", rivals: streamers, n: 2000, limit: cores, fn: burn(10 * time.Microsecond), goal: 0.85},
		{name: "`stream.ForEach`, 20,000 trivial items of a slice, limit 8", rivals: pools(fromSlice), n: 20_000, limit: 8, fn: trivial, goal: 1.00},
		{name: "`stream.ForEach`, the same from a channel", rivals: pools(fromChannel), n: 20_000, limit: 8, fn: trivial},
		{name: "`stream.Chunk`, 20,000 trivial items in groups of 100", rivals: chunkers, n: 20_000, limit: 100, fn: trivial, goal: 0.35},
		{name: "`queue.Submit`, 20,000 trivial tasks, limit 8", rivals: submitters, n: 20_000, limit: 8, fn: trivial, goal: 0.75},
		{name: "`queue.Submit`, the same through 100 keys of limit 2", rivals: keyedSubmitters, n: 20_000, limit: 8, fn: trivial, goal: 0.90},
		{name: "`queue.Group`, 20,000 trivial items, limit 8", rivals: []rival{group, otherMappers[2]}, n: 20_000, limit: 8, fn: trivial, goal: 1.20},
		{name: "`queue.Group`, the same beside our own tasks, under a context that can be cancelled",
			rivals: []rival{cancellable(group), cancellable(rival{"`Submit`", submitters[0].run})}, n: 20_000, limit: 8, fn: trivial, goal: 1.10},
		{name: "`queue.Do`, 20,000 trivial calls from one goroutine", rivals: gates(1, do), n: 20_000, limit: 4, fn: trivial, goal: 1.30},
		{name: "`queue.Do`, 16,000 yields from 16 goroutines, limit 4", rivals: gates(16, do), n: 16_000, limit: 4, fn: yieldOnce, goal: 1.15},
		{name: "`queue.Acquire`, 20,000 trivial calls from one goroutine", rivals: gates(1, acquire), n: 20_000, limit: 4, fn: trivial, goal: 1.50},
		{name: "`queue.Acquire`, the same with a release that is kept on the heap", rivals: gates(1, acquireAndKeep), n: 20_000, limit: 4, fn: trivial, goal: 1.50},
		{name: "`queue.Acquire`, 16,000 yields from 16 goroutines, limit 4", rivals: gates(16, acquire), n: 16_000, limit: 4, fn: yieldOnce, goal: 1.50},
	}, keyedWorkloads()...)
}

func trivial(_ context.Context, item int) (int, error) { return 2*item + 1, nil }

func yieldOnce(ctx context.Context, item int) (int, error) {
	runtime.Gosched()
	return trivial(ctx, item)
}

// keepBusy runs 12 chains of goroutines until stop is called. Each computes for half
// a millisecond and then starts two more, of which one carries on. Unlike a loop on
// Gosched, that keeps them in the same queues as the goroutines that are measured.
func keepBusy() (stop func()) {
	compute := burn(500 * time.Microsecond)
	ctx, cancel := context.WithCancel(context.Background())
	var chains sync.WaitGroup
	var link func()
	link = func() {
		if compute(ctx, 0); ctx.Err() == nil {
			chains.Go(link)
			go func() {}()
		}
	}
	for range 12 {
		chains.Go(link)
	}
	return func() {
		cancel()
		chains.Wait()
	}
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
