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

const usualCount = 130

var (
	report = flag.Bool("report", false, "run the peers too, print the tables, and draw the chart")
	seed   = flag.Uint64("seed", 0, "the first seed; those below 2,800 were used for tuning")
	count  = flag.Int("backends", usualCount, "how many back ends the sweep draws")
)

// A result is the score of a limiter on a back end.
type result struct {
	backEnd
	score
	share float64 // of the best fixed limit's successes
	items int     // of the job, which is as many as those
}

// A summary holds the figures of some results.
type summary struct {
	median, tenth, worst float64 // of the shares
	belowHalf            float64 // the part of the runs with a share below 0.5
	refused              float64 // the mean
	muchRefused          float64 // the part of the runs with over 40% refused
	crowding             float64 // the median, of the back ends that queue
	meanCrowding         float64

	// The part of the jobs that lose an item. Both leave out outages that outlast the retries, and
	// the first also leaves out the jobs that chance alone puts at risk.
	losing, losingOfAll float64
}

func summarise(results []result) (s summary) {
	var shares, crowds []float64
	var jobs, allJobs float64
	runs := float64(len(results))
	for _, r := range results {
		shares = append(shares, r.share)
		s.refused += r.refused / runs
		if r.share < 0.5 {
			s.belowHalf += 1 / runs
		}
		if r.refused > 0.4 {
			s.muchRefused += 1 / runs
		}
		if lost := float64(min(r.lost, 1)); !r.hasLongOutage() {
			s.losingOfAll, allJobs = s.losingOfAll+lost, allJobs+1
			if !r.losesByChance(r.items) {
				s.losing, jobs = s.losing+lost, jobs+1
			}
		}
		if r.overload == queues {
			crowds = append(crowds, r.crowding)
			s.meanCrowding += (r.crowding - s.meanCrowding) / float64(len(crowds))
		}
	}
	if slices.Sort(crowds); len(crowds) > 0 {
		s.crowding = crowds[len(crowds)/2]
	}
	s.losing, s.losingOfAll = s.losing/max(jobs, 1), s.losingOfAll/max(allJobs, 1)
	slices.Sort(shares)
	s.median, s.tenth, s.worst = shares[len(shares)/2], shares[len(shares)/10], shares[0]
	return s
}

func (s summary) print(name string) {
	percent := func(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
	printRow(name, percent(s.losing), percent(s.losingOfAll), fmt.Sprintf("%.2f", s.median), fmt.Sprintf("%.2f", s.tenth), fmt.Sprintf("%.2f", s.worst),
		percent(s.belowHalf), percent(s.refused), percent(s.muchRefused), fmt.Sprintf("%.1f", s.crowding), fmt.Sprintf("%.1f", s.meanCrowding))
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
					s.lost = lostItems(t, b, int(best), c)
					results[j][i] = result{b, s, s.successes / best, int(best)}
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
	printRow("", "lose an item", "with heavy chance", "median", "10th percentile", "worst", "below half", "refused", "over 40% refused", "median crowding", "mean crowding")
	for i, c := range contenders {
		summarise(results[i]).print(c.name)
	}
	for o := range overloads {
		summarise(slices.DeleteFunc(slices.Clone(results[0]), func(r result) bool { return r.overload != o })).print(o.String())
	}
	// These bounds are not the goals. They catch a change for the worse, and leave room for luck,
	// on the back ends that are drawn by default.
	s := summarise(results[0])
	worse := s.losing > 0.04 || s.median < 0.88 || s.tenth < 0.50 || s.belowHalf > 0.11 || s.refused > 0.08 || s.muchRefused > 0.04 || s.crowding > 3.5
	if worse && *seed == 0 && *count == usualCount {
		t.Errorf("the adaptive limit has got worse: %+v", s)
	}
}
