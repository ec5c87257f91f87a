package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/batch/batch"
)

// A score is what one item costs a rival.
type score struct {
	name       string
	ns, allocs float64
}

// An outcome holds the median scores of one workload.
type outcome struct {
	ours  score
	peers []score // fastest first
	floor float64 // ns
}

func (o outcome) ratio() float64 { return o.ours.ns / o.peers[0].ns }

func printSpeed(ws []workload, rounds int, least time.Duration) error {
	printHeader("Speed", "Work", "Floor", "batch", "Peers, fastest first", "Ratio", "Goal")
	usual := make([]outcome, len(ws))
	for i, w := range ws {
		o, err := w.measure(rounds, least)
		if err != nil {
			return err
		}
		usual[i] = o
		var peers []string
		for _, p := range o.peers {
			peers = append(peers, p.name+" "+p.String())
		}
		goal := fmt.Sprintf("%.2f", w.goal)
		if w.goal == 0 {
			goal = ""
		} else if o.ratio() > w.goal {
			goal += ", missed"
		}
		printRow(w.name, nanos(o.floor), o.ours.String(), strings.Join(peers, ", "), fmt.Sprintf("**%.2f**", o.ratio()), goal)
	}

	printHeader("At ten times the items", "Work", "batch", "batch at 10×", "Ratio at 10×")
	for i, w := range ws {
		w.n *= 10
		o, err := w.measure(rounds, least)
		if err != nil {
			return err
		}
		printRow(w.name, nanos(usual[i].ours.ns), nanos(o.ours.ns), fmt.Sprintf("%.2f", o.ratio()))
	}
	return nil
}

func (s score) String() string { return fmt.Sprintf("%s (%.2f)", nanos(s.ns), s.allocs) }

func nanos(ns float64) string {
	if ns < 100 {
		return fmt.Sprintf("%.1f", ns)
	}
	return fmt.Sprintf("%.0f", ns)
}

func plainLoop(ctx context.Context, _ int, items []int, fn work) ([]int, error) {
	return gather(len(items), func(i int) (int, error) { return fn(ctx, items[i]) })
}

// measure has the rivals take turns, each round starting with another, so that
// a noisy moment of the machine falls on all alike.
func (w workload) measure(rounds int, least time.Duration) (outcome, error) {
	items := batch.Range(w.n)
	want, err := plainLoop(context.Background(), 1, items, w.fn)
	if err != nil {
		return outcome{}, err
	}
	rivals, fn := slices.Clone(w.rivals), w.fn
	if w.sleep == 0 {
		rivals = append(rivals, rival{"plain loop", plainLoop})
	} else {
		fn = func(ctx context.Context, item int) (int, error) {
			if w.busy {
				go func() {}() // as an HTTP request does
			}
			time.Sleep(w.sleep)
			return w.fn(ctx, item)
		}
	}
	if w.busy {
		defer keepBusy()()
	}

	samples := make([][]score, len(rivals))
	for round := range rounds {
		for turn := range rivals {
			k := (round + turn) % len(rivals)
			s, err := rivals[k].sample(w.limit, items, fn, want, least)
			if err != nil {
				return outcome{}, fmt.Errorf("%s: %s: %w", w.name, rivals[k].name, err)
			}
			samples[k] = append(samples[k], s)
		}
	}

	byTime := func(a, b score) int { return cmp.Compare(a.ns, b.ns) }
	var medians []score
	for _, s := range samples {
		slices.SortFunc(s, byTime)
		medians = append(medians, s[len(s)/2])
	}
	o := outcome{ours: medians[0], peers: medians[1:len(w.rivals)], floor: float64(w.sleep) / float64(w.limit)}
	if w.sleep == 0 {
		o.floor = medians[len(w.rivals)].ns / float64(runtime.GOMAXPROCS(0))
	}
	slices.SortFunc(o.peers, byTime)
	return o, nil
}

// sample runs r until that has taken the least time, and checks every result
// while the clock is stopped.
func (r rival) sample(limit int, items []int, fn work, want []int, least time.Duration) (score, error) {
	var before, after runtime.MemStats
	runtime.GC() // nobody pays for the garbage of the rival before
	runtime.ReadMemStats(&before)
	var took time.Duration
	var done float64
	for done == 0 || took < least {
		start := time.Now()
		got, err := r.run(context.Background(), limit, items, fn)
		took += time.Since(start)
		if err != nil || !slices.Equal(got, want) {
			return score{}, fmt.Errorf("wrong results, with error %v", err)
		}
		done += float64(len(items))
	}
	runtime.ReadMemStats(&after)
	return score{r.name, float64(took) / done, float64(after.Mallocs-before.Mallocs) / done}, nil
}
