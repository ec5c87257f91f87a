package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alitto/pond/v2"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

const (
	inAll, perHost = 32, 2
	usualLatency   = 100 * time.Millisecond
)

// A web holds the latency of each page of each host.
type web [][]time.Duration

// newWeb returns 4,000 pages on 60 hosts whose sizes are log-normal.
func newWeb(seed uint64) web {
	rng := rand.New(rand.NewPCG(seed, 0))
	w, bounds, total := make(web, 60), make([]float64, 60), 0.0
	for host := range w {
		total += logNormal(rng, 1)
		bounds[host] = total
	}
	host := 0
	for page := range 4000 {
		for float64(page)/4000*total >= bounds[host] {
			host++
		}
		w[host] = append(w[host], time.Duration(logNormal(rng, 0.7)*float64(usualLatency)))
	}
	return w
}

// floor is a time that no schedule can beat.
func (w web) floor() time.Duration {
	var all, largest time.Duration
	for _, pages := range w {
		var sum time.Duration
		for _, latency := range pages {
			sum += latency
		}
		all, largest = all+sum, max(largest, sum)
	}
	return max(all/inAll, largest/perHost)
}

type fetcher func(host, page int)

func crawlQueue(priority func(pagesLeft int) int) func(web, fetcher) {
	return func(w web, fetch fetcher) {
		q := queue.New(inAll)
		key := queue.PerKey[int](q, perHost)
		for host, pages := range w {
			for page := range pages {
				queue.Submit(context.Background(), key(host).WithPriority(priority(len(pages)-page)), func(context.Context) (struct{}, error) {
					fetch(host, page)
					return struct{}{}, nil
				})
			}
		}
		q.Wait(context.Background())
	}
}

// crawlPond waits for the tasks, because StopAndWait uses a global pool that is not
// on the fake clock.
func crawlPond(w web, fetch fetcher) {
	pool := pond.NewPool(inAll)
	var tasks []pond.Task
	for host, pages := range w {
		subpool := pool.NewSubpool(perHost)
		for page := range pages {
			tasks = append(tasks, subpool.Submit(func() { fetch(host, page) }))
		}
	}
	for _, task := range tasks {
		task.Wait()
	}
}

// crawlErrgroup has a goroutine for each page. It takes the slot of its host first, so
// that it holds no shared one while it waits for that.
func crawlErrgroup(w web, fetch fetcher) {
	var g errgroup.Group
	shared := semaphore.NewWeighted(inAll)
	for host, pages := range w {
		slots := semaphore.NewWeighted(perHost)
		for page := range pages {
			g.Go(func() error {
				slots.Acquire(context.Background(), 1)
				defer slots.Release(1)
				shared.Acquire(context.Background(), 1)
				defer shared.Release(1)
				fetch(host, page)
				return nil
			})
		}
	}
	g.Wait()
}

// A crawlCost holds the means of a crawler on five webs.
type crawlCost struct {
	overFloor      float64 // its time, as a multiple of the floor
	goroutines, mb float64 // at the peak
}

func (c crawlCost) print(name string) {
	printRow(name, fmt.Sprintf("%.2f", c.overFloor), fmt.Sprintf("%.0f", c.goroutines), fmt.Sprintf("%.1f", c.mb))
}

func measureCrawl(t *testing.T, crawl func(web, fetcher)) (mean crawlCost) {
	const webs = 5
	for i := range uint64(webs) {
		synctest.Test(t, func(t *testing.T) {
			w, start := newWeb(*seed+i), time.Now()
			var all tk.Gauge
			hosts := make([]tk.Gauge, len(w))
			footprint := tk.NewFootprint()
			crawl(w, func(host, page int) {
				footprint.Sample()
				defer all.Enter()()
				defer hosts[host].Enter()()
				time.Sleep(w[host][page])
			})
			goroutines, bytes := footprint.Peak()
			mean.overFloor += float64(time.Since(start)) / float64(w.floor()) / webs
			mean.goroutines += float64(goroutines) / webs
			mean.mb += float64(bytes) / 1e6 / webs
			if all.Peak() > inAll {
				t.Errorf("%d calls ran at once, want at most %d", all.Peak(), inAll)
			}
			for host := range hosts {
				if peak := hosts[host].Peak(); peak > perHost {
					t.Errorf("%d calls ran at once on host %d, want at most %d", peak, host, perHost)
				}
				tk.Equal(t, "pages", hosts[host].Calls(), len(w[host]))
			}
		})
	}
	return mean
}

func TestCrawl(t *testing.T) {
	plain := measureCrawl(t, crawlQueue(func(int) int { return 0 }))
	largestFirst := measureCrawl(t, crawlQueue(func(pagesLeft int) int { return pagesLeft }))
	pond := measureCrawl(t, crawlPond)
	if plain.overFloor > 1.05*pond.overFloor || largestFirst.overFloor > 1.05 {
		t.Errorf("%+v as it comes, %+v with priorities, and pond %+v", plain, largestFirst, pond)
	}
	if *report {
		largestFirst.print("`queue.PerKey`, with the pages left on the host as the priority")
		plain.print("`queue.PerKey`")
		pond.print("pond, a subpool for each host")
		measureCrawl(t, crawlErrgroup).print("errgroup, a goroutine for each page and two semaphores")
	}
}
