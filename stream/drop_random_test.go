package stream_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/stream"
)

// A tally notes where each job has ended up.
type tally struct {
	t       *testing.T
	mu      sync.Mutex
	places  map[int]int
	answers map[string]int
}

func (l *tally) note(job int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.places[job]++
}

// stage adds a random stage, and checks its reports against what its calls returned.
func (l *tally) stage(rng *rand.Rand, src stream.Source[int], unit time.Duration) stream.Source[int] {
	var returned sync.Map // job to its error, or to "panic"
	salt, bad, how := rng.IntN(7), rng.IntN(60), rng.IntN(4)
	work := func(ctx context.Context, job int) (_ int, err error) {
		returned.Store(job, "panic")
		if err = tk.Sleep(ctx, time.Duration(job*salt%5)*unit); job == bad {
			err = []func() error{boom, explode, exit, func() error { return batch.ErrNotStarted }}[how]()
		}
		returned.Store(job, err)
		return job, err
	}
	last := -1
	report := func(r stream.Result[int, int]) {
		l.note(r.Item)
		got, ran := returned.Load(r.Item)
		own, _ := got.(error)
		answer, right := "failed", errors.Is(r.Err, tk.ErrBoom) || own == batch.ErrNotStarted
		switch {
		case errors.Is(r.Err, batch.ErrNotStarted):
			answer, right = "not started", !ran
		case errors.Is(r.Err, batch.ErrInterrupted):
			answer, right = "interrupted", own != nil && (errors.Is(r.Err, own) || own == batch.ErrNotStarted)
		case errors.As(r.Err, new(*batch.PanicError)):
			answer, right = "panicked", got == "panic"
		case r.Err == nil:
			answer, right = "succeeded", ran && got == nil
		}
		if l.answers[answer]++; !right || r.Index <= last || ran && got != "panic" && r.Value != r.Item {
			l.t.Errorf("after %d came %.80v as %s; the call gave %v", last, r, answer, got)
		}
		last = r.Index
	}
	opts := []stream.Option{stream.OnDrop(report), stream.WithWindow(rng.IntN(6)), []stream.Option{nil, stream.Unordered()}[rng.IntN(2)]}
	limit, keyless := 1+rng.IntN(4), rng.IntN(150)
	key := func(job int) int {
		if job == keyless {
			explode()
		}
		return job % 3
	}
	var tried stream.Source[stream.Result[int, int]]
	switch rng.IntN(4) {
	case 0:
		return stream.Map(limit, src, work, opts...)
	case 1:
		return stream.MapByKey(limit, src, key, work, opts...)
	case 2:
		tried = stream.TryMap(limit, src, work, opts...)
	case 3:
		tried = stream.TryMapByKey(limit, src, key, work, opts...)
	}
	return func(ctx context.Context, yield func(int) bool) error {
		for r, err := range tried.All(ctx) {
			if err != nil || !yield(r.Item) {
				return err
			}
		}
		return nil
	}
}

func everyItemIsDeliveredOrReportedOnce(t *testing.T, seed uint64, unit time.Duration, answers map[string]int) {
	rng := rand.New(rand.NewPCG(seed, 2))
	l := &tally{t: t, places: map[int]int{}, answers: answers}
	within := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(rng.IntN(80))*unit)
		t.Cleanup(cancel)
		return ctx
	}
	given, gap, end := 0, time.Duration(rng.IntN(3))*unit, []func() error{func() error { return nil }, boom, explode}[rng.IntN(3)]
	var src stream.Source[int] = func(_ context.Context, yield func(int) bool) error {
		for given < 30 {
			time.Sleep(gap)
			if given++; !yield(given - 1) {
				return nil
			}
		}
		return end()
	}
	for range 1 + rng.IntN(4) {
		if src = l.stage(rng, src, unit); rng.IntN(5) == 0 {
			src = src.Until(within())
		}
	}
	ctx, leaveAt, pause, how := within(), rng.IntN(50), time.Duration(rng.IntN(3))*unit, rng.IntN(4)
	body := func(_ context.Context, job int) error {
		l.note(job)
		if time.Sleep(pause); job == leaveAt {
			return []func() error{boom, explode, exit, boom}[how]()
		}
		return nil
	}
	var loop sync.WaitGroup
	loop.Go(func() {
		defer func() { _ = recover() }()
		if how == 3 {
			stream.ForEach(ctx, 3, src, body)
			return
		}
		for job, err := range src.All(ctx) {
			if err != nil || body(ctx, job) != nil {
				break
			}
		}
	})
	loop.Wait()
	if len(l.places) != given || slices.ContainsFunc(batch.Range(given), func(job int) bool { return l.places[job] != 1 }) {
		t.Errorf("%d jobs were given, and ended up so often: %v", given, l.places)
	}
	if t.Failed() {
		t.Fatal("seed", seed)
	}
}

func TestEveryItemIsDeliveredOrReportedOnce(t *testing.T) {
	answers := map[string]int{}
	restore := tk.OneThreadUnderRace()
	for seed := range uint64(1500) {
		synctest.Test(t, func(t *testing.T) { everyItemIsDeliveredOrReportedOnce(t, seed, time.Second, answers) })
	}
	restore()
	for seed := range uint64(150) { // a fake clock hides races
		everyItemIsDeliveredOrReportedOnce(t, seed, 20*time.Microsecond, answers)
	}
	tk.Equal(t, fmt.Sprint("kinds of answers in ", answers), len(answers), 5)
}
