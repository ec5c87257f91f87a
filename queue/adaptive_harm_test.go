package queue_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

var tenAttempts = batch.Backoff(10, 200*time.Millisecond, time.Minute)

// sizes draws the sizes of a back end. It is safe for concurrent use.
type sizes struct {
	mu  sync.Mutex
	rng *rand.Rand
}

func (s *sizes) between(low, high int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return low + s.rng.IntN(high-low+1)
}

func (s *sizes) millis(low, high int) time.Duration {
	return time.Duration(s.between(low, high)) * time.Millisecond
}

// about returns d, give or take a fifth.
func (s *sizes) about(d time.Duration) time.Duration {
	return d * time.Duration(s.between(800, 1200)) / 1000
}

// eachSize runs test on a fake clock, for some seeds.
func eachSize(t *testing.T, test func(*testing.T, *sizes)) {
	for seed := range uint64(8) {
		tk.Bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, &sizes{rng: rand.New(rand.NewPCG(seed, 0))}) })
	}
}

// runJob submits that many items at once, and fails the test if any is lost. It returns
// how long they take, and the share of the attempts that are refused.
func runJob(t *testing.T, q *queue.Queue, items int, fn work) (took time.Duration, refused float64) {
	t.Helper()
	var ended tally
	took = timeBacklog(t, q, items, ended.counting(fn))
	tk.Equal(t, "items lost", int64(items)-ended.successes.Load(), 0)
	return took, float64(ended.refusals.Load()) / float64(ended.successes.Load()+ended.refusals.Load())
}

// workers returns work that takes about that long. A call that finds them all busy is refused after about refusalTime.
func workers(s *sizes, n int, latency, refusalTime time.Duration) work {
	busy := make(chan struct{}, n)
	return func(context.Context) error {
		select {
		case busy <- struct{}{}:
			time.Sleep(s.about(latency))
			<-busy
			return nil
		default:
			time.Sleep(s.about(refusalTime))
			return errBusy
		}
	}
}

func TestBackEndThatHangsGetsRoomToRecover(t *testing.T) {
	eachSize(t, func(t *testing.T, s *sizes) {
		const items = 2000
		capacity, latency, timeout := s.between(2, 20), s.millis(50, 400), s.millis(5000, 60_000)
		var inFlight atomic.Int64
		q := queue.New(s.between(32, 256)).WithAdaptiveLimit(isBusy).WithRetry(tenAttempts)
		took, refused := runJob(t, q, items, func(context.Context) error {
			defer inFlight.Add(-1)
			if inFlight.Add(1) > int64(capacity) {
				time.Sleep(timeout)
				return errBusy
			}
			time.Sleep(s.about(latency))
			return nil
		})
		tk.AtMost(t, "share refused", refused, 0.05)
		tk.AtMost(t, "time", took, 3*timeout+2*items*latency/time.Duration(capacity))
	})
}

// Some calls hang at any load, while the others go on.
func TestTimeoutsByChanceAreNoHang(t *testing.T) {
	eachSize(t, func(t *testing.T, s *sizes) {
		latency, timeout, oneIn := s.millis(50, 200), s.millis(2000, 10_000), s.between(100, 300)
		timeOf := func(q *queue.Queue) float64 {
			var calls atomic.Int64
			took, _ := runJob(t, q.WithRetry(tenAttempts), 8000, func(context.Context) error {
				if calls.Add(1)%int64(oneIn) == 0 {
					time.Sleep(timeout)
					return errBusy
				}
				time.Sleep(s.about(latency))
				return nil
			})
			return took.Seconds()
		}
		tk.AtLeast(t, "share of a fixed limit's speed", timeOf(queue.New(32))/timeOf(queue.New(32).WithAdaptiveLimit(isBusy)), 0.75)
	})
}

func TestSlowRefusalsBringTheLimitDown(t *testing.T) {
	eachSize(t, func(t *testing.T, s *sizes) {
		const items = 1500
		capacity, latency := s.between(5, 20), s.millis(500, 5000)
		q := queue.New(s.between(64, 512)).WithAdaptiveLimit(isBusy).WithRetry(tenAttempts)
		took, refused := runJob(t, q, items, workers(s, capacity, latency, s.about(latency)))
		tk.AtMost(t, "share refused", refused, 0.15)
		tk.AtMost(t, "time", took, items*latency/time.Duration(capacity)*5/4)
	})
}

func TestQuotaOfAMinuteLosesNoItem(t *testing.T) {
	eachSize(t, func(t *testing.T, s *sizes) {
		const windows = 5
		quota, start := s.between(150, 600), time.Now()
		used := map[time.Duration]int{}
		q := queue.New(s.between(128, 1024)).WithAdaptiveLimit(isBusy).WithRetry(tenAttempts)
		took, refused := runJob(t, q, windows*quota, refusingIf(s.millis(200, 1000), func() bool {
			window := time.Since(start).Truncate(time.Minute)
			used[window]++
			return used[window] > quota
		}))
		tk.AtMost(t, "share refused", refused, 0.25)
		tk.AtMost(t, "time", took, (windows+2)*time.Minute)
	})
}

// Each refusal costs a second, and each second fills the bucket for another burst.
func TestLimitDoesNotRestAmongPausesForARetryAfter(t *testing.T) {
	eachSize(t, func(t *testing.T, s *sizes) {
		const items = 3000
		rate, burst := s.between(8, 20), s.between(2, 4)
		q := queue.New(s.between(3, 64))
		took, refused := runJob(t, q.WithAdaptiveLimit(isBusy).WithRetry(func(attempt int, err error) (time.Duration, bool) {
			time.AfterFunc(time.Second, q.Pause())
			return tenAttempts(attempt, err)
		}), items, tokenBucket(s.millis(100, 250), float64(rate), float64(burst)))
		tk.AtMost(t, "share refused", refused, 0.05)
		tk.AtLeast(t, "share of the rate", items/took.Seconds()/float64(rate), 0.55) // a fixed limit of 1 may get no more
	})
}

func TestGapsThatSuitedSlowCallsDoNotHoldBackQuickOnes(t *testing.T) {
	for _, idle := range []time.Duration{0, time.Hour} {
		t.Run(fmt.Sprint("idle for ", idle), func(t *testing.T) {
			eachSize(t, func(t *testing.T, s *sizes) {
				const items = 200
				capacity, quick := s.between(2, 8), s.millis(5, 20)
				q := queue.New(64).WithAdaptiveLimit(isBusy).WithRetry(tenAttempts)
				runJob(t, q, 100, workers(s, capacity, s.millis(3000, 30_000), time.Millisecond))
				time.Sleep(idle)
				took, _ := runJob(t, q, items, sleep(quick))
				tk.AtMost(t, "time", took, time.Second+2*items*quick/time.Duration(capacity))
			})
		})
	}
}

func TestClientsThatShareABackEndAreSeldomRefused(t *testing.T) {
	eachSize(t, func(t *testing.T, s *sizes) {
		const rounds = 200
		capacity, latency := s.between(20, 40), s.millis(50, 500)
		var ended tally
		fn := ended.counting(workers(s, capacity, latency, latency/20))
		for range s.between(4, 8) {
			_, stop := keepBusy(t, queue.New(64).WithAdaptiveLimit(isBusy), fn)
			defer stop()
		}
		successes, refused := ended.during(rounds * latency)
		tk.AtLeast(t, "share of the capacity", float64(successes)/float64(rounds*capacity), 0.85)
		tk.AtMost(t, "share refused", refused, 0.15)
	})
}

func TestOutageOfAnEarlierJobDoesNotHoldTheLimitDown(t *testing.T) {
	eachSize(t, func(t *testing.T, s *sizes) {
		q := queue.New(50).WithAdaptiveLimit(isBusy).WithRetry(tenAttempts)
		var calls int
		back := time.Now().Add(s.millis(20_000, 45_000))
		runJob(t, q, 20, refusingIf(100*time.Millisecond, func() bool { calls++; return calls > 10 && time.Now().Before(back) }))
		took, _ := runJob(t, q, 5000, sleep(100*time.Millisecond))
		tk.AtMost(t, "time for 100 rounds at the ceiling", took, 15*time.Second)
	})
}

func TestChanceTimeoutsThatFillEverySlotAreNoHang(t *testing.T) {
	eachSize(t, func(t *testing.T, s *sizes) {
		const items, ceiling, timeout = 5000, 64, 10 * time.Second
		q := queue.New(ceiling).WithAdaptiveLimit(isBusy).WithRetry(tenAttempts)
		took, _ := runJob(t, q, items, func(context.Context) error {
			if s.between(1, 10) == 1 {
				time.Sleep(timeout)
				return errBusy
			}
			time.Sleep(s.about(100 * time.Millisecond))
			return nil
		})
		tk.AtMost(t, "time", took, 10*time.Minute) // the timeouts alone fill the ceiling for a minute and a half
	})
}

func TestTroubleOfAnEarlierJobDoesNotSlowTheNext(t *testing.T) {
	healthy := func(context.Context) error { time.Sleep(100 * time.Millisecond); return nil }
	for name, earlier := range map[string]func(*testing.T, *queue.Queue){
		"one timeout": func(t *testing.T, q *queue.Queue) {
			var calls atomic.Int64
			runJob(t, q, 2, func(ctx context.Context) error {
				if calls.Add(1) == 2 {
					time.Sleep(30 * time.Second)
					return errBusy
				}
				return healthy(ctx)
			})
		},
		"a limit below 1, a while ago": func(t *testing.T, q *queue.Queue) {
			var calls atomic.Int64
			timeBacklog(t, q, 60, func(context.Context) error {
				if time.Sleep(10 * time.Millisecond); calls.Add(1)%4 != 0 {
					return errBusy
				}
				return nil
			})
			time.Sleep(2 * time.Minute)
		},
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			q := queue.New(64).WithAdaptiveLimit(isBusy).WithRetry(tenAttempts)
			earlier(t, q)
			took, _ := runJob(t, q, 2000, healthy)
			tk.AtMost(t, "time", took, 10*time.Second) // 3.2 s at the ceiling
		})
	}
}

func TestPauseDoesNotLowerTheHoldAfterALaterOutage(t *testing.T) {
	eachSize(t, func(t *testing.T, s *sizes) {
		const pause = 10 * time.Minute
		q, start := queue.New(64).WithAdaptiveLimit(isBusy).WithRetry(tenAttempts), time.Now()
		time.AfterFunc(2*time.Second, func() { time.AfterFunc(pause, q.Pause()) })
		took, _ := runJob(t, q, 8000, func(context.Context) error {
			if at := time.Since(start) - pause; 5*time.Second < at && at < 8*time.Second {
				return errBusy
			}
			time.Sleep(s.about(100 * time.Millisecond))
			return nil
		})
		tk.AtMost(t, "time beside the pause", took-pause, 30*time.Second)
	})
}
