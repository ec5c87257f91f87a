package main

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

// The tree has ten folders in each, five deep. They are numbered from 0, level by level.
const fanOut, folders, readers = 10, 111_111, 8

// A lister returns the folders in a folder.
type lister = func(ctx context.Context, folder int) ([]int, error)

func list(_ context.Context, folder int) (inside []int, _ error) {
	runtime.Gosched() // stands for the system call
	for i := fanOut*folder + 1; i <= fanOut*folder+fanOut && i < folders; i++ {
		inside = append(inside, i)
	}
	return inside, nil
}

func walkGroup(ctx context.Context, list lister) (count int, _ error) {
	q, g := queue.New(readers), queue.NewGroup(ctx, list)
	g.Add(q, 0)
	for folder := range g.Results() {
		if folder.Err != nil {
			return count, folder.Err
		}
		count++
		for _, inside := range folder.Value {
			g.Add(q, inside)
		}
	}
	return count, nil
}

// walkErrgroup has a semaphore, because with SetLimit a Go inside a Go deadlocks.
func walkErrgroup(ctx context.Context, list lister) (int, error) {
	g, ctx := errgroup.WithContext(ctx)
	slots := semaphore.NewWeighted(readers)
	var count atomic.Int64
	var visit func(folder int)
	visit = func(folder int) {
		g.Go(func() error {
			if err := slots.Acquire(ctx, 1); err != nil {
				return err
			}
			found, err := list(ctx, folder)
			slots.Release(1)
			count.Add(1)
			for _, inside := range found {
				visit(inside)
			}
			return err
		})
	}
	visit(0)
	err := g.Wait()
	return int(count.Load()), err
}

// printWalk shows what it costs to walk a tree whose folders are found on the way.
func printWalk(rounds int) error {
	walkers := []struct {
		name              string
		walk              func(context.Context, lister) (int, error)
		took              []time.Duration
		goroutines, bytes []int64
	}{{name: "`queue.Group`", walk: walkGroup}, {name: "errgroup and a semaphore", walk: walkErrgroup}}
	for turn := range rounds * len(walkers) {
		w := &walkers[turn%len(walkers)]
		footprint, start := tk.NewFootprint(), time.Now()
		count, err := w.walk(context.Background(), func(ctx context.Context, folder int) ([]int, error) {
			footprint.Sample()
			return list(ctx, folder)
		})
		if err != nil || count != folders {
			return fmt.Errorf("%s: walked %d folders, with error %v", w.name, count, err)
		}
		goroutines, bytes := footprint.Peak()
		w.took, w.goroutines, w.bytes = append(w.took, time.Since(start)), append(w.goroutines, goroutines), append(w.bytes, bytes)
	}
	printHeader("A walk of 111,111 folders", "Walker", "ms", "Peak goroutines", "Peak MB")
	for _, w := range walkers {
		printRow(w.name, fmt.Sprint(median(w.took).Milliseconds()), fmt.Sprint(median(w.goroutines)), fmt.Sprintf("%.1f", float64(median(w.bytes))/1e6))
	}
	return nil
}
