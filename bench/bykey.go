package main

import (
	"context"
	"slices"

	"github.com/batch/batch/stream"
)

// keyedWorkloads sets MapByKey beside stream.Map, which shows what the keys cost.
// Package bykey sets it beside what people write instead.
func keyedWorkloads() []workload {
	row := func(name string, key func(int) int) workload {
		rivals := []rival{mapByKey(key), {"stream.Map", streamers[0].run}}
		return workload{name: "`stream.MapByKey`, " + name, rivals: rivals, n: 20_000, limit: 8, fn: trivial, goal: 3.00}
	}
	return []workload{
		row("20,000 trivial items of 100 keys, limit 8", func(item int) int { return item % 100 }),
		row("20,000 trivial items, each with a new key", func(item int) int { return item }),
	}
}

func mapByKey(key func(int) int) rival {
	return rival{"batch", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		return collect(ctx, len(items), stream.MapByKey(limit, stream.FromSeq(slices.Values(items)), key, fn))
	}}
}

func collect(ctx context.Context, n int, results stream.Source[int]) ([]int, error) {
	out := make([]int, 0, n)
	for result, err := range results.All(ctx) {
		if err != nil {
			return out, err
		}
		out = append(out, result)
	}
	return out, nil
}
