package stream_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/stream"
)

func itself(i int) int { return i }

// byLetter returns a stage in which item i has the key keys[i] and does steps[i].
// starts tells the second at which each item started, or "-".
func byLetter(limit int, keys string, steps []step, opts ...stream.Option) (_ stream.Source[int], starts func() string) {
	began, at := time.Now(), slices.Repeat([]string{"-"}, len(keys))
	fn := script(new(tk.Gauge), steps...)
	return stream.MapByKey(limit, upTo(len(keys), nil), func(i int) byte { return keys[i] },
		func(ctx context.Context, i int) (int, error) {
			at[i] = fmt.Sprint(time.Since(began).Seconds())
			return fn(ctx, i)
		}, opts...), func() string { return strings.Join(at, " ") }
}

func lasting(seconds ...time.Duration) (steps []step) {
	for _, s := range seconds {
		steps = append(steps, step{s, nil})
	}
	return steps
}

func TestMapByKeySchedule(t *testing.T) {
	for _, c := range []struct {
		name, keys      string
		limit           int
		steps           []step
		opt             stream.Option
		starts, outcome string
	}{
		{"one key at a time, and keys side by side", "aabab", 9, lasting(5, 1, 1, 1, 1), nil,
			"0 5 0 6 1", "[0 1 2 3 4] <nil>"},
		{"unordered", "aabab", 9, lasting(5, 1, 1, 1, 1), stream.Unordered(),
			"0 5 0 6 1", "[2 4 0 1 3] <nil>"},
		{"a waiting item holds no slot", "aaabc", 2, lasting(5, 1, 1, 1, 1), nil,
			"0 5 6 0 1", "[0 1 2 3 4] <nil>"},
		{"the earliest goes first, not the one that was ready first", "abacbd", 1, lasting(1, 1, 1, 1, 1, 1), nil,
			"0 1 2 3 4 5", "[0 1 2 3 4 5] <nil>"},
		{"waiting items count in the window", "aaab", 9, lasting(1, 1, 1, 1), stream.WithWindow(2),
			"0 1 2 2", "[0 1 2 3] <nil>"},
		{"a key that comes back", "aba", 9, lasting(1, 1, 1), stream.WithWindow(1),
			"0 1 2", "[0 1 2] <nil>"},
		{"after a failure the earlier items run, and no later one", "aaabbac", 2,
			[]step{{5, nil}, {1, nil}, {1, nil}, {1, boom}, {}, {}, {}}, nil,
			"0 5 6 0 - - -", "[0 1 2] item 3: boom"},
		{"the same after a panic", "aabb", 2, []step{{5, nil}, {1, nil}, {1, explode}, {}}, nil,
			"0 5 0 -", "[0 1] item 2: panic: kaboom"},
		{"the same after a Goexit", "aabb", 2, []step{{5, nil}, {1, nil}, {1, exit}, {}}, nil,
			"0 5 0 -", "[0 1] item 2: panic: runtime.Goexit was called"},
		{"an earlier item fails second", "caaab", 3, []step{{9, nil}, {2, nil}, {1, boom}, {}, {1, boom}}, nil,
			"0 0 2 - 0", "[0 1] item 2: boom"},
		{"a later item fails second", "abccd", 4, []step{{9, nil}, {1, boom}, {3, nil}, {}, {2, boom}}, nil,
			"0 0 0 - 0", "[0] item 1: boom"},
		{"an unordered failure cancels at once", "aab", 2, []step{{999, nil}, {}, {1, boom}}, stream.Unordered(),
			"0 - 0", "[] item 2: boom"},
		{"bad limit", "a", 0, lasting(1), nil,
			"-", "[] batch: limit must be at least 1, got 0"},
	} {
		tk.Bubble(t, c.name, func(t *testing.T) {
			s, starts := byLetter(c.limit, c.keys, c.steps, c.opt)
			for range 2 { // the second run starts afresh
				line, _, _ := strings.Cut(fmt.Sprint(collect(t, t.Context(), s)), "\n")
				tk.Equal(t, "outcome", line, c.outcome)
				if c.starts != "" {
					tk.Equal(t, "starts", starts(), c.starts)
					c.starts = ""
				}
			}
		})
	}
}

func TestNothingStartsAfterAnUnorderedFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, starts := byLetter(3, "aabc", []step{{3, nil}, {}, {2, boom}, {1, nil}}, stream.Unordered())
		tk.Is(t, s(t.Context(), func(int) bool { time.Sleep(time.Hour); return true }), tk.ErrBoom)
		tk.Equal(t, "starts", starts(), "0 - 0 0")
	})
}

func TestItemsThatWaitForAKeyDoNotOutliveTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps := []step{{1, nil}, {999, succeed}, {}, {999, explode}}
		s, starts := byLetter(2, "abbc", steps)
		err := s(t.Context(), func(int) bool { synctest.Wait(); return false })
		tk.Equal(t, "the undelivered panic", tk.As[*batch.PanicError](t, err).Value, "kaboom")
		tk.Equal(t, "starts before a break", starts(), "0 0 - 1")

		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, io.EOF)
		defer cancel()
		s, starts = byLetter(2, "abb", steps)
		tk.Equal(t, "outcome", fmt.Sprint(collect(t, ctx, s)), "[0] context deadline exceeded: EOF")
		tk.Equal(t, "starts before a cancellation", starts(), "0 0 -")
	})
}

func TestItemThatWaitsForAKeyHoldsNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before, most := runtime.NumGoroutine(), 0
		got, _ := collect(t, t.Context(), stream.MapByKey(math.MaxInt, upTo(1000, nil), func(int) int { return 0 },
			func(_ context.Context, i int) (int, error) {
				time.Sleep(time.Second)
				most = max(most, runtime.NumGoroutine()-before)
				return i, nil
			}))
		tk.Equal(t, "results", len(got), 1000)
		tk.AtMost(t, "goroutines", most, 2) // a reader and a worker
	})
}

func TestKeyIsCalledOnceForEachItemInOrder(t *testing.T) {
	var asked []int
	collect(t, t.Context(), stream.MapByKey(4, upTo(500, nil), func(i int) int { asked = append(asked, i); return i % 3 }, same))
	tk.EqualSlices(t, "items whose key was asked for", asked, batch.Range(500))
}

func TestBadKeyIsAPanicOfTheSource(t *testing.T) {
	for want, bad := range map[string]func() any{
		"kaboom":       func() any { return explode() },
		"Goexit":       func() any { return exit() },
		"uncomparable": func() any { return []int{1} },
	} {
		tk.Bubble(t, want, func(t *testing.T) {
			key := func(i int) any {
				if i == 3 {
					return bad()
				}
				return "a"
			}
			got, err := collect(t, t.Context(), stream.MapByKey(2, upTo(9, nil), key, script(new(tk.Gauge), lasting(1, 1, 1)...)))
			tk.Equal(t, "results", fmt.Sprint(got), "[0 1 2]")
			tk.Contains(t, fmt.Sprint(err.(*batch.PanicError).Value), want)
		})
	}
}

func TestSlowKeyHoldsBackNoResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		key := func(i int) int { time.Sleep(time.Minute); return i }
		for i := range stream.MapByKey(2, upTo(2, nil), key, same).All(t.Context()) {
			tk.Equal(t, "time", time.Since(start), time.Duration(i+1)*time.Minute)
		}
	})
}

func TestNaNIsOneKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys, start := []float64{math.NaN(), 0, math.NaN(), 0, 0, 0, math.NaN()}, time.Now()
		s := stream.MapByKey(3, upTo(7, nil), func(i int) float64 { return keys[i] },
			func(context.Context, int) (time.Duration, error) {
				defer time.Sleep(time.Second)
				return time.Since(start), nil
			}, stream.WithWindow(3))
		tk.Equal(t, "starts", fmt.Sprint(collect(t, t.Context(), s)), "[0s 0s 1s 1s 2s 3s 2s] <nil>")
	})
}

func TestMapByKeySurvivesYieldFromManyGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := collect(t, t.Context(), stream.MapByKey(2, crowd, itself, same, stream.WithWindow(3)))
		tk.Equal(t, "outcome", fmt.Sprint(len(got), err), "800 <nil>")
	})
}

func TestDeliveredKeysAreNotRetained(t *testing.T) {
	type blob = [1024]byte
	synctest.Test(t, func(t *testing.T) {
		jobs := make(chan *blob)
		var run sync.WaitGroup
		run.Go(func() {
			stream.MapByKey(4, stream.FromChan(jobs), func(b *blob) *blob { return b }, func(context.Context, *blob) (int, error) {
				time.Sleep(time.Second)
				return 0, nil
			})(t.Context(), func(int) bool { return true })
		})
		var sent []weak.Pointer[blob]
		for range 6 {
			b := new(blob)
			sent = append(sent, weak.Make(b))
			jobs <- b
			jobs <- b
		}
		time.Sleep(time.Hour)
		runtime.GC()
		for i, p := range sent {
			tk.Collected(t, fmt.Sprint("key ", i), p)
		}
		close(jobs)
		run.Wait()
	})
}

func TestNewKeysAllocateNothing(t *testing.T) {
	var taken atomic.Int64
	s := stream.MapByKey(8, upTo(20_000, &taken), itself, same)
	if got := testing.AllocsPerRun(2, func() { s(t.Context(), func(int) bool { return true }) }); got > 200 {
		t.Errorf("%v allocations for 20,000 items", got)
	}
	tk.Equal(t, "items", taken.Load(), 60_000)
}

// BenchmarkKeyMemory shows what a run holds at its last item, if no key comes back.
func BenchmarkKeyMemory(b *testing.B) {
	benchmarkMemory(b, func(src stream.Source[int]) stream.Source[int] { return stream.MapByKey(8, src, itself, same) })
}

func TestTryMapByKeyGoesPastAFailureInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn := script(new(tk.Gauge), step{1, boom}, step{1, explode}, step{1, nil}, step{1, nil}, step{999, nil})
		start := time.Now()
		results, err := collect(t, after(t, time.Minute), stream.TryMapByKey(9, upTo(5, nil), func(i int) byte { return "aabab"[i] },
			func(ctx context.Context, i int) (time.Duration, error) {
				began := time.Since(start)
				_, err := fn(ctx, i)
				return began, err
			}))
		var got []string
		for _, r := range results {
			line, _, _ := strings.Cut(fmt.Sprint(r.Index, r.Value, r.Err), "\n")
			got = append(got, line)
		}
		// The last item was cut off by the deadline, and so is no poison.
		tk.Equal(t, "results", strings.Join(got, ", "), "0 0s boom, 1 0s panic: kaboom, 2 0s <nil>, 3 2s <nil>")
		tk.Is(t, err, context.DeadlineExceeded)
	})
}
