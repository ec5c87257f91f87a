package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

// printBacklog shows what tasks cost that all wait at once, each with a key of its own.
func printBacklog(rounds int) error {
	printHeader("A key for each task", "Waiting tasks", "Bytes each", "Bytes left afterwards, in all", "ns each, to submit and run")
	for _, n := range []int{20_000, 200_000} {
		var held, left []int64
		var took []time.Duration
		for range rounds {
			ctx, cancel := context.WithCancel(context.Background())
			q := queue.New(8)
			key, resume := queue.PerKey[int](q, 1), q.Pause()
			before, start := tk.LiveHeap(), time.Now()
			for i := range n {
				queue.Submit(ctx, key(i), func(ctx context.Context) (int, error) { return trivial(ctx, i) })
			}
			submitting := time.Since(start)
			held = append(held, tk.LiveHeap()-before)

			start = time.Now()
			resume()
			err := q.Wait(ctx)
			took = append(took, submitting+time.Since(start))
			left = append(left, tk.LiveHeap()-before)
			runtime.KeepAlive(key)
			if cancel(); err != nil {
				return err
			}
		}
		printRow(fmt.Sprint(n), fmt.Sprint(median(held)/int64(n)), fmt.Sprint(median(left)), nanos(float64(median(took))/float64(n)))
	}
	return nil
}

func median[T ~int64](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }
