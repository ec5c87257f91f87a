package sim

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

var (
	report = flag.Bool("report", false, "run the peers too, print the tables, and draw the chart")
	seed   = flag.Uint64("seed", 1000, "the first seed")
	count  = flag.Int("backends", 140, "how many back ends the sweep draws")
)

// A result is the score of a limiter on a back end.
type result struct {
	backEnd
	score
	share float64 // of the best fixed limit's successes
}

// A summary holds the figures of some results.
type summary struct {
	median, tenth, worst float64 // of the shares
	belowHalf            float64 // the part of the runs with a share below 0.5
	refused              float64 // the mean
	muchRefused          float64 // the part of the runs with over 40% refused
	crowding             float64 // the mean, of the back ends that queue
}

func summarise(results []result) (s summary) {
	var shares []float64
	runs, queueing := float64(len(results)), 0.0
	for _, r := range results {
		shares = append(shares, r.share)
		s.refused += r.refused / runs
		if r.share < 0.5 {
			s.belowHalf += 1 / runs
		}
		if r.refused > 0.4 {
			s.muchRefused += 1 / runs
		}
		if r.overload == queues {
			queueing++
			s.crowding += (r.crowding - s.crowding) / queueing
		}
	}
	slices.Sort(shares)
	s.median, s.tenth, s.worst = shares[len(shares)/2], shares[len(shares)/10], shares[0]
	return s
}

func (s summary) print(name string) {
	percent := func(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
	printRow(name, fmt.Sprintf("%.2f", s.median), fmt.Sprintf("%.2f", s.tenth), fmt.Sprintf("%.2f", s.worst),
		percent(s.belowHalf), percent(s.refused), percent(s.muchRefused), fmt.Sprintf("%.1f", s.crowding))
}

func printRow(cells ...string) { fmt.Println("|", strings.Join(cells, " | "), "|") }

// sweep draws the back ends, and returns the results of each contender on them.
func sweep(t *testing.T, contenders []contender) [][]result {
	results := make([][]result, len(contenders))
	for i := range results {
		results[i] = make([]result, *count)
	}
	var workers sync.WaitGroup
	cores := runtime.GOMAXPROCS(0)
	for first := range cores {
		workers.Go(func() {
			for i := first; i < *count; i += cores {
				b := drawBackEnd(*seed + uint64(i))
				best := bestFixed(t, b)
				for j, c := range contenders {
					s := run(t, b, c)
					results[j][i] = result{b, s, s.successes / best}
				}
			}
		})
	}
	workers.Wait()
	return results
}

func TestSweep(t *testing.T) {
	if *count < int(overloads) {
		t.Fatalf("-backends is %d, and there are %d kinds", *count, overloads)
	}
	contenders := []contender{ours}
	if *report {
		contenders = append(contenders, peers...)
	}
	results := sweep(t, contenders)
	for i, c := range contenders {
		summarise(results[i]).print(c.name)
	}
	for o := range overloads {
		summarise(slices.DeleteFunc(slices.Clone(results[0]), func(r result) bool { return r.overload != o })).print(o.String())
	}
}
