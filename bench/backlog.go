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

// A backlog is one way to make calls wait in q. It returns a function that adds the
// i-th, and one that waits until all have run.
type backlog struct {
	name  string
	begin func(ctx context.Context, q *queue.Queue) (add func(i int), wait func() error)
}

func tasksThrough(views func(*queue.Queue) func(i int) *queue.Queue) func(context.Context, *queue.Queue) (func(int), func() error) {
	return func(ctx context.Context, q *queue.Queue) (func(int), func() error) {
		view := views(q)
		return func(i int) {
			queue.Submit(ctx, view(i), func(ctx context.Context) (int, error) { return trivial(ctx, i) })
		}, func() error { return q.Wait(ctx) }
	}
}

var backlogs = []backlog{
	{"Tasks", tasksThrough(func(q *queue.Queue) func(int) *queue.Queue {
		return func(int) *queue.Queue { return q }
	})},
	{"Tasks, each with a name", tasksThrough(func(q *queue.Queue) func(int) *queue.Queue {
		return func(int) *queue.Queue { return q.WithName("job") }
	})},
	{"Tasks, each with a key", tasksThrough(func(q *queue.Queue) func(int) *queue.Queue {
		return queue.PerKey[int](q, 1)
	})},
	{"Items of a `Group`", func(ctx context.Context, q *queue.Queue) (func(int), func() error) {
		g := queue.NewGroup(ctx, trivial)
		return func(i int) { g.Add(q, i) }, func() error {
			for result := range g.Results() {
				if result.Err != nil {
					return result.Err
				}
			}
			return nil
		}
	}},
}

// printBacklogs shows what calls cost that all wait at once.
func printBacklogs(rounds int) error {
	printHeader("Backlogs", "Calls", "Waiting", "Bytes each", "Bytes left afterwards, in all", "ns each, to add and run")
	for _, b := range backlogs {
		for _, n := range []int{20_000, 200_000} {
			if err := b.print(n, rounds); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b backlog) print(n, rounds int) error {
	var held, left []int64
	var took []time.Duration
	for range rounds {
		ctx, cancel := context.WithCancel(context.Background())
		q := queue.New(8)
		add, wait := b.begin(ctx, q)
		resume := q.Pause()
		before, start := tk.LiveHeap(), time.Now()
		for i := range n {
			add(i)
		}
		adding := time.Since(start)
		held = append(held, tk.LiveHeap()-before)

		start = time.Now()
		resume()
		err := wait()
		took = append(took, adding+time.Since(start))
		left = append(left, tk.LiveHeap()-before)
		runtime.KeepAlive(add)
		if cancel(); err != nil {
			return err
		}
	}
	printRow(b.name, fmt.Sprint(n), fmt.Sprint(median(held)/int64(n)), fmt.Sprint(median(left)), nanos(float64(median(took))/float64(n)))
	return nil
}

func median[T ~int64](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }
