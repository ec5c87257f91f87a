package main

import (
	"context"
	"testing"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

func TestRivalThatSkipsWorkIsCaught(t *testing.T) {
	lazy := rival{"lazy", func(ctx context.Context, limit int, items []int, fn work) ([]int, error) {
		out, err := plainLoop(ctx, limit, items[:len(items)-1], fn)
		return append(out, 0), err
	}}
	w := workload{name: "test", rivals: mappers, n: 10, limit: 2, fn: trivial}
	_, err := w.measure(1, 0)
	tk.Is(t, err, nil)

	w.rivals = []rival{mappers[0], lazy}
	if _, err := w.measure(1, 0); err == nil {
		t.Error("a wrong result went unnoticed")
	}
}

// BenchmarkOurs runs our side of each workload alone, for profiling.
func BenchmarkOurs(b *testing.B) {
	for _, w := range workloads() {
		if w.sleep > 0 {
			continue
		}
		b.Run(w.name, func(b *testing.B) {
			items := batch.Range(w.n)
			for b.Loop() {
				if _, err := w.rivals[0].run(context.Background(), w.limit, items, w.fn); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
