package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

const (
	requestsPerSecond, requestBurst = 50, 10
	tokensPerSecond, tokenBurst     = 20_000, 4000
	retryAfter                      = 5 * time.Second
)

var errTooMany = errors.New("429")

// A request is one that the server has seen.
type request struct {
	at     time.Time
	tokens int
}

// A server refuses every 600th request, at once, and takes 200 ms over the others.
type server struct {
	mu       sync.Mutex
	requests []request
	refusals []int // indexes of requests
}

func (s *server) serve(ctx context.Context, tokens int) error {
	s.mu.Lock()
	s.requests = append(s.requests, request{time.Now(), tokens})
	refused := len(s.requests)%600 == 0
	if refused {
		s.refusals = append(s.refusals, len(s.requests)-1)
	}
	s.mu.Unlock()
	if refused {
		return errTooMany
	}
	return tk.Sleep(ctx, 200*time.Millisecond)
}

// mostDuringARetryAfter returns the most requests that came after a refusal, before its
// Retry-After was over. Those of the same instant were on their way already.
func (s *server) mostDuringARetryAfter() (most int) {
	for _, i := range s.refusals {
		n := 0
		for _, r := range s.requests[i+1:] {
			if since := r.at.Sub(s.requests[i].at); since > 0 && since < retryAfter {
				n++
			}
		}
		most = max(most, n)
	}
	return most
}

// overBudget counts the requests that the server's own limiters would refuse. Those have
// room for one more, which got its turn from one limiter and then waited for the other.
func (s *server) overBudget(mostTokens int) (n int) {
	requests, tokens := rate.NewLimiter(requestsPerSecond, requestBurst+1), rate.NewLimiter(tokensPerSecond, tokenBurst+mostTokens)
	for _, r := range s.requests {
		if !requests.AllowN(r.at, 1) || !tokens.AllowN(r.at, r.tokens) {
			n++
		}
	}
	return n
}

// runJob sends 3,000 requests, 32 at once. ask is how a call asks its limiters.
func runJob(t *testing.T, mostTokens int, ask func(ctx context.Context, turn *queue.Queue, wait func(context.Context) error) error) *server {
	rng, sizes := rand.New(rand.NewPCG(1, 2)), make([]int, 3000)
	for i := range sizes {
		sizes[i] = 1 + rng.IntN(mostTokens)
	}
	requests, tokens := rate.NewLimiter(requestsPerSecond, requestBurst), rate.NewLimiter(tokensPerSecond, tokenBurst)
	s, turn := new(server), queue.New(1)
	policy := func(_ int, err error) (time.Duration, bool) {
		time.AfterFunc(retryAfter, turn.Pause())
		return 0, true
	}
	err := batch.ForEach(t.Context(), 32, sizes, func(ctx context.Context, size int) error {
		paced := batch.WithRateLimit(func(ctx context.Context) error {
			return ask(ctx, turn, func(ctx context.Context) error { return errors.Join(requests.Wait(ctx), tokens.WaitN(ctx, size)) })
		})
		_, err := batch.Wrap(func(ctx context.Context, size int) (int, error) { return 0, s.serve(ctx, size) },
			paced, batch.WithRetry(policy))(ctx, size)
		return err
	})
	tk.Is(t, err, nil)
	tk.Equal(t, "refusals", len(s.refusals), 5)
	time.Sleep(retryAfter)
	return s
}

func TestLimitersAskedThroughAQueueOfOneObeyItsPause(t *testing.T) {
	for _, mostTokens := range []int{200, 2000} { // the requests are scarcer, and then the tokens
		tk.Bubble(t, fmt.Sprint(mostTokens, " tokens at most"), func(t *testing.T) {
			s := runJob(t, mostTokens, func(ctx context.Context, turn *queue.Queue, wait func(context.Context) error) error {
				return turn.Do(ctx, wait)
			})
			tk.AtMost(t, "requests during a Retry-After", s.mostDuringARetryAfter(), 1)
			tk.Equal(t, "requests over the budgets", s.overBudget(mostTokens), 0)
		})
	}
}

// This is what the manual warns of, and it shows that the test above can fail.
func TestCallsThatWaitForALimiterTogetherPassAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := runJob(t, 200, func(ctx context.Context, turn *queue.Queue, wait func(context.Context) error) error {
			return errors.Join(turn.Do(ctx, func(context.Context) error { return nil }), wait(ctx))
		})
		tk.AtLeast(t, "requests during a Retry-After", s.mostDuringARetryAfter(), 10)
	})
}

func TestDeadlineIsForeseenThroughTheQueueOfOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 520*time.Millisecond)
		defer cancel()
		limiter, turn := rate.NewLimiter(20, 1), queue.New(1)
		var calls tk.Gauge
		err := batch.ForEach(ctx, 8, batch.Range(100), func(context.Context, int) error { calls.Enter()(); return nil },
			batch.WithRateLimit(func(ctx context.Context) error { return turn.Do(ctx, limiter.Wait) }))
		tk.Equal(t, "message", fmt.Sprint(err), "batch: context deadline exceeded")
		tk.Equal(t, "calls", calls.Calls(), 11)
	})
}
