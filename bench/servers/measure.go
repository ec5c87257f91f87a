//go:build unix

package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A request makes one attempt at an item. Its error matches errRefused if the server was too busy.
type request func(ctx context.Context, item int) error

var errRefused = errors.New("refused")

func isRefusal(err error) bool { return errors.Is(err, errRefused) }

// These bound a run, beside its length. No case comes near them in ten seconds.
const (
	maxItems       = 1_000_000
	maxAttempts    = 1000 // for each item
	requestTimeout = 30 * time.Second
)

// A score holds successes per second, the share of attempts that were refused, the
// mean of the limit in force, and the most attempts that an item needed.
type score struct {
	rate, refused, limit float64
	attempts             int
}

// measure sends requests through q for that long, and counts the answers that come in time.
func measure(ctx context.Context, q *queue.Queue, send request, length time.Duration) (score, error) {
	run, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	var successes, refusals, limits atomic.Int64
	attempt := func(_ context.Context, item int) (struct{}, error) {
		// A request outlives the run, so that the next run finds the server idle.
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err := send(ctx, item)
		switch {
		case run.Err() != nil:
		case err == nil:
			successes.Add(1)
			limits.Add(int64(q.Stats().Limit))
		case isRefusal(err):
			refusals.Add(1)
		}
		return struct{}{}, err
	}
	backoff := batch.Backoff(maxAttempts, 10*time.Millisecond, time.Second)
	var mu sync.Mutex
	attempts := 1
	policy := func(attempt int, err error) (time.Duration, bool) {
		mu.Lock()
		defer mu.Unlock()
		attempts = max(attempts, attempt+1)
		wait, retry := backoff(attempt, err)
		return wait, retry && isRefusal(err)
	}

	start := time.Now()
	_, err := batch.Map(run, 2*guess, batch.Range(maxItems), queue.Wrap(q.WithRetry(policy), attempt))
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return score{}, err
	}
	seconds := min(time.Since(start), length).Seconds()
	time.Sleep(250 * time.Millisecond) // a rate limit's bucket fills again
	good, bad := float64(successes.Load()), float64(refusals.Load())
	return score{good / seconds, bad / max(good+bad, 1), float64(limits.Load()) / max(good, 1), attempts}, nil
}
