package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/bradenaw/juniper/iterator"
	"github.com/bradenaw/juniper/parallel"
	"github.com/destel/rill"
	conciter "github.com/sourcegraph/conc/iter"
	concpool "github.com/sourcegraph/conc/pool"
	concstream "github.com/sourcegraph/conc/stream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
	"github.com/batch/batch/stream"
)

type work = func(context.Context, int) (int, error)

// A rival is one library's way to call fn on the items, limit at a time, and to
// give the results. Ours comes first in each list.
type rival struct {
	name string
	run  func(ctx context.Context, limit int, items []int, fn work) ([]int, error)
}

var mappers = []rival{
	{"batch", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		return batch.Map(ctx, limit, items, fn)
	}},
	{"errgroup", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		g, ctx := errgroup.WithContext(ctx)
		g.SetLimit(limit)
		out := make([]int, len(items))
		for i, item := range items {
			g.Go(func() (err error) {
				out[i], err = fn(ctx, item)
				return err
			})
		}
		return out, g.Wait()
	}},
	{"conc", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		return conciter.Mapper[int, int]{MaxGoroutines: limit}.MapErr(items, func(item *int) (int, error) {
			return fn(ctx, *item)
		})
	}},
	{"juniper", parallel.MapContext[int, int]},
}

// otherMappers are not built for speed over a slice, so only their behaviour is shown.
// Of all the rivals, only conc's pool does not give its results in order.
var otherMappers = []rival{
	{"conc pool", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		p := concpool.NewWithResults[int]().WithContext(ctx).WithCancelOnError().WithMaxGoroutines(limit)
		for _, item := range items {
			p.Go(func(ctx context.Context) (int, error) { return fn(ctx, item) })
		}
		return p.Wait()
	}},
	{"rill", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		ctx, scope := rill.WithContext(ctx)
		return rill.ToSlice(rill.OrderedMap(rill.FromSlice(items, nil), limit, func(item int) (int, error) {
			return fn(ctx, item)
		}), scope)
	}},
	{"pond", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		group := pond.NewResultPool[int](limit).NewGroupContext(ctx)
		for _, item := range items {
			group.SubmitErr(func() (int, error) { return fn(ctx, item) })
		}
		return group.Wait()
	}},
}

// conc's stream carries no errors, and nor does juniper's MapIterator, which is quicker
// than its MapStream, which does. A lost error would show as a wrong result.
var streamers = []rival{
	{"batch", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		out := make([]int, 0, len(items))
		for result, err := range stream.Map(limit, stream.FromSeq(slices.Values(items)), fn).All(ctx) {
			if err != nil {
				return out, err
			}
			out = append(out, result)
		}
		return out, nil
	}},
	{"rill", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		out := make([]int, 0, len(items))
		results := rill.OrderedMap(rill.FromSlice(items, nil), limit, func(item int) (int, error) { return fn(ctx, item) })
		err := rill.ForEach(results, 1, func(result int) error {
			out = append(out, result)
			return nil
		})
		return out, err
	}},
	{"conc", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		out := make([]int, 0, len(items))
		s := concstream.New().WithMaxGoroutines(limit)
		for _, item := range items {
			s.Go(func() concstream.Callback {
				result, _ := fn(ctx, item)
				return func() { out = append(out, result) }
			})
		}
		s.Wait()
		return out, nil
	}},
	{"juniper", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		out := make([]int, 0, len(items))
		window := 8 * limit // the same as ours
		results := parallel.MapIterator(iterator.Slice(items), limit, window, func(item int) int {
			result, _ := fn(ctx, item)
			return result
		})
		for result, ok := results.Next(); ok; result, ok = results.Next() {
			out = append(out, result)
		}
		return out, nil
	}},
}

func fromSlice(items []int) stream.Source[int]   { return stream.FromSeq(slices.Values(items)) }
func fromChannel(items []int) stream.Source[int] { return stream.FromChan(send(items)) }

// pools has ForEach over that source, and plain workers on a channel that another goroutine fills.
func pools(source func([]int) stream.Source[int]) []rival {
	return []rival{
		{"batch", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
			out := make([]int, len(items))
			return out, stream.ForEach(ctx, limit, source(items), func(ctx context.Context, item int) (err error) {
				out[item], err = fn(ctx, item) // each item is its own index
				return err
			})
		}},
		{"workers", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
			out, jobs := make([]int, len(items)), send(items)
			var workers sync.WaitGroup
			for range limit {
				workers.Go(func() {
					for item := range jobs {
						out[item], _ = fn(ctx, item)
					}
				})
			}
			workers.Wait()
			return out, nil
		}},
	}
}

func send(items []int) <-chan int {
	ch := make(chan int)
	go func() {
		defer close(ch)
		for _, item := range items {
			ch <- item
		}
	}()
	return ch
}

// chunkers gather limit items at a time, or what has come within a second.
var chunkers = []rival{
	{"batch", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		out := make([]int, 0, len(items))
		for group, err := range stream.Chunk(stream.FromSeq(slices.Values(items)), limit, time.Second).All(ctx) {
			if err != nil {
				return out, err
			}
			out = appendResults(ctx, out, group, fn)
		}
		return out, nil
	}},
	{"rill", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		out := make([]int, 0, len(items))
		err := rill.ForEach(rill.Batch(rill.FromSlice(items, nil), limit, time.Second), 1, func(group []int) error {
			out = appendResults(ctx, out, group, fn)
			return nil
		})
		return out, err
	}},
}

func appendResults(ctx context.Context, out, items []int, fn work) []int {
	for _, item := range items {
		result, _ := fn(ctx, item)
		out = append(out, result)
	}
	return out
}

var submitters = []rival{
	{"batch", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		q := queue.New(limit)
		tasks := make([]*queue.Task[int], len(items))
		for i, item := range items {
			tasks[i] = queue.Submit(ctx, q, func(ctx context.Context) (int, error) { return fn(ctx, item) })
		}
		if err := q.Wait(ctx); err != nil {
			return nil, err
		}
		return gather(len(tasks), func(i int) (int, error) { return tasks[i].Wait(ctx) })
	}},
	{"pond", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		pool := pond.NewResultPool[int](limit)
		tasks := make([]pond.ResultTask[int], len(items))
		for i, item := range items {
			tasks[i] = pool.SubmitErr(func() (int, error) { return fn(ctx, item) })
		}
		pool.StopAndWait()
		return gather(len(tasks), func(i int) (int, error) { return tasks[i].Wait() })
	}},
}

var group = rival{"batch", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
	q, g := queue.New(limit), queue.NewGroup(ctx, fn)
	for _, item := range items {
		g.Add(q, item)
	}
	out := make([]int, len(items))
	for result := range g.Results() {
		if result.Err != nil {
			return nil, result.Err
		}
		out[result.Item] = result.Value // each item is its own index
	}
	return out, nil
}}

const keys, perKey = 100, 2

var keyedSubmitters = []rival{
	{"batch", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		q := queue.New(limit)
		key := queue.PerKey[int](q, perKey)
		tasks := make([]*queue.Task[int], len(items))
		for i, item := range items {
			tasks[i] = queue.Submit(ctx, key(item%keys), func(ctx context.Context) (int, error) { return fn(ctx, item) })
		}
		if err := q.Wait(ctx); err != nil {
			return nil, err
		}
		return gather(len(tasks), func(i int) (int, error) { return tasks[i].Wait(ctx) })
	}},
	{"pond", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		pool := pond.NewResultPool[int](limit)
		defer pool.StopAndWait()
		subpools := map[int]pond.ResultPool[int]{}
		tasks := make([]pond.ResultTask[int], len(items))
		for i, item := range items {
			sub := subpools[item%keys]
			if sub == nil {
				sub = pool.NewSubpool(perKey)
				subpools[item%keys] = sub
			}
			tasks[i] = sub.SubmitErr(func() (int, error) { return fn(ctx, item) })
		}
		for _, sub := range subpools {
			sub.StopAndWait()
		}
		return gather(len(tasks), func(i int) (int, error) { return tasks[i].Wait() })
	}},
}

func gather(n int, result func(i int) (int, error)) (out []int, err error) {
	out = make([]int, n)
	for i := 0; i < n && err == nil; i++ {
		out[i], err = result(i)
	}
	return out, err
}

// cancellable runs r under a context that can be cancelled, as that of most programs can.
func cancellable(r rival) rival {
	return rival{r.name, func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		return r.run(ctx, limit, items, fn)
	}}
}

// A gate returns a function that calls fn in a slot of q.
type gate func(ctx context.Context, q *queue.Queue, fn work) func(item int) (int, error)

func do(ctx context.Context, q *queue.Queue, fn work) func(int) (int, error) {
	return func(item int) (result int, err error) {
		err = q.Do(ctx, func(ctx context.Context) error {
			result, err = fn(ctx, item)
			return err
		})
		return result, err
	}
}

func acquire(ctx context.Context, q *queue.Queue, fn work) func(int) (int, error) {
	return func(item int) (int, error) {
		release, err := q.Acquire(ctx)
		if err != nil {
			return 0, err
		}
		defer release(nil)
		return fn(ctx, item)
	}
}

// acquireAndKeep stores release, as the body of a response would. It is for one goroutine.
func acquireAndKeep(ctx context.Context, q *queue.Queue, fn work) func(int) (int, error) {
	var release func(error)
	return func(item int) (_ int, err error) {
		if release, err = q.Acquire(ctx); err != nil {
			return 0, err
		}
		defer release(nil)
		return fn(ctx, item)
	}
}

// gates let that many goroutines share a limit.
func gates(callers int, ours gate) []rival {
	return []rival{
		{"batch", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
			return crowd(callers, items, ours(ctx, queue.New(limit), fn))
		}},
		{"semaphore", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
			sem := semaphore.NewWeighted(int64(limit))
			return crowd(callers, items, func(item int) (int, error) {
				if err := sem.Acquire(ctx, 1); err != nil {
					return 0, err
				}
				defer sem.Release(1)
				return fn(ctx, item)
			})
		}},
	}
}

// crowd shares the items out among that many goroutines.
func crowd(callers int, items []int, call func(int) (int, error)) ([]int, error) {
	out, errs := make([]int, len(items)), make([]error, callers)
	var wg sync.WaitGroup
	for c := range callers {
		wg.Go(func() {
			for i := c * len(items) / callers; i < (c+1)*len(items)/callers && errs[c] == nil; i++ {
				out[i], errs[c] = call(items[i])
			}
		})
	}
	wg.Wait()
	return out, errors.Join(errs...)
}
