package queue_test

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

func TestStopOnErrorStartsNothingMoreHoweverFarBehindTheLoopIs(t *testing.T) {
	for name, c := range map[string]struct {
		fail   work
		answer string
	}{
		"error":  {fail, "failed"},
		"panic":  {explode, "panic"},
		"Goexit": {func(context.Context) error { runtime.Goexit(); return nil }, "panic"},
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			q := queue.New(4)
			other := submit(t.Context(), q, sleep(time.Hour))
			g := queue.NewGroup(t.Context(), func(ctx context.Context, i int) (int, error) {
				switch i {
				case 2:
					time.Sleep(2 * time.Second)
					return 0, c.fail(ctx)
				case 3: // takes no notice
					time.Sleep(3 * time.Second)
					return -i, nil
				case 99:
					defer time.Sleep(time.Minute) // to clean up
				}
				return sleepFor(ctx, i)
			})
			g.StopOnError()
			for _, i := range []int{1, 2, 99, 3, 4} {
				g.Add(q, i)
			}
			waiting := submit(t.Context(), q, nothing)
			time.Sleep(2 * time.Minute)
			tk.Equal(t, "outcomes", outcomes(g), "1=-1:ok 2=0:"+c.answer+" 4=0:unstarted 3=-3:ok 99=-99:interrupted")
			for _, task := range []*queue.Task[int]{other, waiting} {
				_, err := task.Wait(t.Context())
				tk.Is(t, err, nil)
			}
		})
	}
}

func TestStopOnErrorYieldsTheRealErrorFirstAndTellsTheOthersWhy(t *testing.T) {
	for range 200 {
		const siblings = 8
		q, running := queue.New(siblings+1), make(chan bool)
		g := queue.NewGroup(t.Context(), func(ctx context.Context, i int) (int, error) {
			if i == siblings {
				for range siblings {
					<-running
				}
				return 0, io.EOF
			}
			running <- true
			<-ctx.Done()
			return 0, context.Cause(ctx)
		})
		g.StopOnError()
		for i := range 2 * siblings {
			g.Add(q, i)
		}
		var errs []error
		for r := range g.Results() {
			errs = append(errs, r.Err)
		}
		tk.Equal(t, "first error", errs[0], io.EOF)
		for _, err := range errs[1:] {
			tk.Is(t, err, context.Canceled)
			tk.IsNot(t, err, io.EOF)
			tk.Contains(t, fmt.Sprint(err), "an item of the group failed")
		}
		tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: siblings + 1, Dropped: siblings - 1})
	}
}

func TestStopOnErrorWaitsForTheRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(3).WithRetry(every(time.Minute, 3))
		g := queue.NewGroup(t.Context(), func(ctx context.Context, i int) (int, error) {
			if i == 0 {
				return 0, tk.ErrBoom
			}
			return sleepFor(ctx, i)
		})
		g.StopOnError()
		for _, i := range []int{0, 119, 121} {
			g.Add(q, i)
		}
		tk.Equal(t, "outcomes", outcomes(g), "119=-119:ok 0=0:failed 121=-121:interrupted")
	})
}

func TestItemThatACapRefusedStopsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, g := queue.New(1).WithMaxWaiting(1), queue.NewGroup(t.Context(), sleepFor)
		g.StopOnError()
		for _, i := range []int{1, 2, 3} {
			g.Add(q, i)
		}
		tk.Equal(t, "outcomes", outcomes(g), "3=0:unstarted 1=-1:ok 2=-2:ok")
	})
}

func TestStopOnErrorOverIndexesIsMapWithALimitForEachHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := strings.Split("aaaaaabbbbbb", "")
		gauges := map[string]*tk.Gauge{"a": {}, "b": {}}
		host := queue.PerKey[string](queue.New(10), 2)
		g := queue.NewGroup(t.Context(), func(ctx context.Context, i int) (int, error) {
			defer gauges[hosts[i]].Enter()()
			if i == 8 {
				time.Sleep(time.Second / 2)
				return 0, tk.ErrBoom
			}
			return i, tk.Sleep(ctx, time.Second)
		})
		g.StopOnError()
		for _, i := range batch.Range(len(hosts)) {
			g.Add(host(hosts[i]), i)
		}
		answers := make([]byte, len(hosts))
		for r := range g.Results() {
			answers[r.Item] = answerOf(r.Err)[0]
		}
		tk.Equal(t, "answers", string(answers), "ooiiuuoofiuu")
		tk.Equal(t, "peaks", fmt.Sprint(gauges["a"].Peak(), gauges["b"].Peak()), "2 2")
	})
}

func TestGraceInsideTheSlotLetsRunningCallsFinishAndStartsNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, g := queue.New(2), queue.NewGroup(endsAfter(t, time.Second), batch.Wrap(sleepFor, batch.WithGrace(2*time.Second)))
		for _, i := range []int{2, 4, 1} {
			g.Add(q, i)
		}
		tk.Equal(t, "outcomes", outcomes(g), "1=0:unstarted 2=-2:ok 4=-4:interrupted")

		call := queue.Wrap(queue.New(1), batch.Wrap(sleepFor, batch.WithGrace(time.Minute)))
		results, err := batch.Map(endsAfter(t, time.Second), 2, []int{2, 2}, call)
		tk.Equal(t, "sum of the results", results[0]+results[1], -2)
		tk.Is(t, err, context.DeadlineExceeded)
	})
}
