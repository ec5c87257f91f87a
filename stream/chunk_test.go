package stream_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/stream"
)

// arrivals returns a source that gives each number at that second. At second end,
// or when it is stopped, it returns what last does.
func arrivals(end int, last func() error, seconds ...int) stream.Source[int] {
	return func(ctx context.Context, yield func(int) bool) error {
		start := time.Now()
		until := func(second int) error { return tk.Sleep(ctx, time.Duration(second)*time.Second-time.Since(start)) }
		for _, second := range seconds {
			if until(second) != nil || !yield(second) {
				return last()
			}
		}
		until(end)
		return last()
	}
}

func succeed() error { return nil }

// groups reads s, taking busy seconds for each group, and says what came when.
func groups(ctx context.Context, s stream.Source[[]int], busy time.Duration) string {
	var got []string
	start := time.Now()
	err := s(ctx, func(group []int) bool {
		got = append(got, fmt.Sprint(group, "@", time.Since(start).Seconds()))
		time.Sleep(busy * time.Second)
		return true
	})
	line, _, _ := strings.Cut(fmt.Sprint(err), "\n")
	return strings.Join(append(got, fmt.Sprint(line, "@", time.Since(start).Seconds())), " ")
}

func TestChunkGroupsAndTimes(t *testing.T) {
	for _, c := range []struct {
		name          string
		size          int
		maxWait, busy time.Duration // in seconds
		seconds       []int
		want          string
	}{
		{"by size", 2, 10, 0, []int{1, 2, 3, 4}, "[1 2]@2 [3 4]@4 <nil>@100"},
		{"by time, from the first item", 9, 10, 0, []int{5, 12, 40}, "[5 12]@15 [40]@50 <nil>@100"},
		{"a full group's timer does not cut the next", 2, 10, 0, []int{0, 1, 8}, "[0 1]@1 [8]@18 <nil>@100"},
		{"no maxWait", 2, 0, 0, []int{1, 2, 3}, "[1 2]@2 [3]@100 <nil>@100"},
		{"negative maxWait", 2, -1, 0, []int{1}, "[1]@100 <nil>@100"},
		{"size of one", 1, 10, 0, []int{1, 2}, "[1]@1 [2]@2 <nil>@100"},
		{"huge size and maxWait", math.MaxInt, math.MaxInt64 / time.Second, 0, []int{1, 2}, "[1 2]@100 <nil>@100"},
		{"no items", 2, 10, 0, nil, "<nil>@100"},
		{"a due group keeps filling", 3, 2, 20, []int{0, 3, 9, 15, 16}, "[0]@2 [3 9 15]@22 [16]@42 <nil>@100"},
		{"time counts while the consumer is busy", 3, 10, 5, []int{0, 12}, "[0]@10 [12]@22 <nil>@100"},
	} {
		tk.Bubble(t, c.name, func(t *testing.T) {
			s := stream.Chunk(arrivals(100, succeed, c.seconds...), c.size, c.maxWait*time.Second)
			for range 2 {
				tk.Equal(t, "groups", groups(t.Context(), s, c.busy), c.want)
			}
		})
	}
}

func TestChunkReadsOneGroupAheadAndSharesNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var taken atomic.Int64
		var kept [][]int
		for group := range stream.Chunk(upTo(10, &taken), 3, time.Second).All(t.Context()) {
			time.Sleep(time.Minute)
			kept = append(kept, append(group, -1))
			tk.Equal(t, "taken", int(taken.Load()), min(3*len(kept)+3, 10))
		}
		tk.Equal(t, "groups", fmt.Sprint(kept), "[[0 1 2 -1] [3 4 5 -1] [6 7 8 -1] [9 -1]]")
	})
}

func TestPartialGroupComesBeforeTheSourcesError(t *testing.T) {
	for want, act := range map[string]func() error{"boom": boom, "panic: kaboom": explode, "panic: runtime.Goexit was called": exit} {
		tk.Bubble(t, want, func(t *testing.T) {
			s := stream.Chunk(arrivals(5, act, 1, 2, 3), 2, time.Hour)
			tk.Equal(t, "groups", groups(t.Context(), s, 0), "[1 2]@2 [3]@5 "+want+"@5")
		})
	}
}

func TestPartialGroupDoesNotComeAfterACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), 4*time.Second, io.EOF)
		defer cancel()
		s := stream.Chunk(arrivals(99, succeed, 1, 2, 3), 2, time.Hour)
		tk.Equal(t, "groups", groups(ctx, s, 0), "[1 2]@2 context deadline exceeded: EOF@4")
		tk.Equal(t, "groups of a second run", groups(ctx, s, 0), "context deadline exceeded: EOF@0")
	})
}

func TestLeavingALoopOverChunksJoinsTheSource(t *testing.T) {
	for want, leave := range map[any]func() error{nil: succeed, "kaboom": explode} {
		synctest.Test(t, func(t *testing.T) {
			linger := func() error { time.Sleep(time.Minute); return nil }
			start := time.Now()
			recovered := tk.Recovered(func() {
				for range stream.Chunk(arrivals(999, linger, 1, 2, 3), 2, time.Hour).All(t.Context()) {
					time.Sleep(2 * time.Second)
					leave()
					break
				}
			})
			tk.Equal(t, "recovered", recovered, want)
			tk.Equal(t, "time", time.Since(start), time.Minute+4*time.Second)
		})
	}
}

func TestChunkReturnsTheUndeliveredPanicOfItsSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := stream.Chunk(arrivals(99, explode, 1), 1, 0)(t.Context(), func([]int) bool { return false })
		tk.Equal(t, "Value", tk.As[*batch.PanicError](t, err).Value, "kaboom")
	})
}

func TestChunkBetweenTwoStages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps := slices.Repeat([]step{{1, nil}}, 9)
		steps[5].act = boom
		checked := stream.Map(1, upTo(9, nil), script(new(tk.Gauge), steps...))
		stored := stream.Map(2, stream.Chunk(checked, 3, time.Hour), func(ctx context.Context, group []int) ([]int, error) {
			return group, tk.Sleep(ctx, 10*time.Second)
		})
		tk.Equal(t, "groups", groups(t.Context(), stored, 0), "[0 1 2]@13 [3 4]@16 item 5: boom@16")
	})
}

func TestBadSizeEndsTheStream(t *testing.T) {
	var taken atomic.Int64
	_, err := collect(t, t.Context(), stream.Chunk(upTo(3, &taken), 0, time.Second))
	tk.Is(t, err, batch.ErrInvalidLimit)
	tk.Equal(t, "message", fmt.Sprint(err), "size of a chunk: batch: limit must be at least 1, got 0")
	tk.Equal(t, "taken", taken.Load(), 0)
}

func TestChunkSurvivesYieldFromManyGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := collect(t, t.Context(), stream.Chunk(crowd, 4, 0))
		tk.Equal(t, "outcome", fmt.Sprint(len(got), len(slices.Concat(got...)), err), "200 800 <nil>")
	})
}

func TestChunkUnderRandomSchedules(t *testing.T) {
	for seed := range uint64(500) {
		rng, pace := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 1))
		n, size, cancelAt := rng.IntN(60), 1+rng.IntN(8), rng.IntN(120)
		ctx, cancel := context.WithCancel(t.Context())
		src := func(ctx context.Context, yield func(int) bool) error {
			return upTo(n, nil)(ctx, func(i int) bool {
				if tk.Jitter(pace); i == cancelAt {
					cancel()
				}
				return yield(i)
			})
		}
		var got []int
		err := stream.Chunk(src, size, time.Duration(rng.IntN(5))*time.Microsecond)(ctx, func(group []int) bool {
			tk.AtLeast(t, "size", len(group), 1)
			tk.AtMost(t, "size", len(group), size)
			tk.Jitter(rng)
			got = append(got, group...)
			return true
		})
		cancel()
		if !slices.Equal(got, batch.Range(len(got))) || (err != nil) != (cancelAt < n) || len(got) > cancelAt || err == nil && len(got) != n {
			t.Fatalf("seed %d: got %v, error %v", seed, got, err)
		}
	}
}

// BenchmarkChunkMemory shows what a run holds as it delivers its last group.
func BenchmarkChunkMemory(b *testing.B) {
	for _, n := range []int{100_000, 10_000_000} {
		b.Run(fmt.Sprint("items=", n), func(b *testing.B) {
			for b.Loop() {
				before := tk.LiveHeap()
				for group := range stream.Chunk(upTo(n, nil), 100, time.Second).All(b.Context()) {
					if group[len(group)-1] == n-1 {
						b.ReportMetric(float64(tk.LiveHeap()-before), "live-B")
					}
				}
			}
		})
	}
}
