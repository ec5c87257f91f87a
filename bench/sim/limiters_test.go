package sim

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

var (
	neverGiveUp = batch.Backoff(math.MaxInt, 10*time.Millisecond, time.Second) // while speed is measured
	tenAttempts = batch.Backoff(jobAttempts, jobBackoff, jobLongestBackoff)    // while lost items are counted
)

// A gate makes a call when its limiter lets it, and again as its retry policy says. Every
// error is an overload.
type gate = func(context.Context, func(context.Context) error) error

// A client is what a limiter is set up with.
type client struct {
	ceiling int
	retry   batch.RetryPolicy
	pause   time.Duration // after each refusal, as for a Retry-After
}

// newQueue returns a queue with the retries and pauses of c.
func (c client) newQueue(limit int) *queue.Queue {
	q := queue.New(limit)
	return q.WithRetry(func(attempt int, err error) (time.Duration, bool) {
		if c.pause > 0 {
			time.AfterFunc(c.pause, q.Pause())
		}
		return c.retry(attempt, err)
	})
}

type contender struct {
	name    string
	newGate func(client) gate
}

var ours = contender{"batch", func(c client) gate { return newAdaptiveQueue(c).Do }}

var peers = []contender{
	fixed(8),
	fixed(64),
	retried("add one, halve", addOneHalve),
	retried("failsafe-go", failsafe),
	retried("go-concurrency-limits, Vegas", func(int) gate {
		return concurrencyLimits(limit.NewDefaultVegasLimit("", nil, nil))
	}),
	retried("go-concurrency-limits, AIMD", func(int) gate {
		return concurrencyLimits(limit.NewDefaultAIMDLimit("", nil))
	}),
}

func newAdaptiveQueue(c client) *queue.Queue {
	return c.newQueue(c.ceiling).WithAdaptiveLimit(func(error) bool { return true })
}

func fixed(limit int) contender {
	return contender{fmt.Sprint("fixed ", limit), func(c client) gate { return c.newQueue(min(limit, c.ceiling)).Do }}
}

// retried gives retries and pauses to a limiter that has none. The retries are outside it, which
// leaves its slot free in a backoff.
func retried(name string, newLimiter func(ceiling int) gate) contender {
	return contender{name, func(c client) gate {
		once, unpaused := newLimiter(c.ceiling), queue.New(math.MaxInt)
		call := batch.Wrap(func(ctx context.Context, fn func(context.Context) error) (struct{}, error) {
			return struct{}{}, once(ctx, func(ctx context.Context) error {
				err := unpaused.Do(ctx, fn)
				if err != nil && c.pause > 0 {
					time.AfterFunc(c.pause, unpaused.Pause())
				}
				return err
			})
		}, batch.WithRetry(c.retry))
		return func(ctx context.Context, fn func(context.Context) error) error {
			_, err := call(ctx, fn)
			return err
		}
	}}
}

// addOneHalve is the rule of TCP: double until the first loss, then add one for each
// round trip, and halve once for the losses of each.
func addOneHalve(ceiling int) gate {
	q := queue.New(1)
	var mu sync.Mutex
	window, cuts := 1.0, 0
	return func(ctx context.Context, fn func(context.Context) error) error {
		return q.Do(ctx, func(ctx context.Context) error {
			mu.Lock()
			cutsBefore := cuts
			mu.Unlock()
			err := fn(ctx)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil && cuts == 0:
				window++
			case err == nil:
				window += 1 / window
			case cuts == cutsBefore:
				window, cuts = window/2, cuts+1
			}
			window = min(max(window, 1), float64(ceiling))
			q.SetLimit(int(window))
			return err
		})
	}
}

// failsafe has its defaults, but for the ceiling. It steers by latency alone, and its
// docs say to drop the permit of a call that ended early.
func failsafe(ceiling int) gate {
	l := adaptivelimiter.NewBuilder[any]().WithLimits(1, uint(ceiling), uint(min(20, ceiling))).Build()
	return func(ctx context.Context, fn func(context.Context) error) error {
		permit, err := l.AcquirePermit(ctx)
		if err != nil {
			return err
		}
		if err = fn(ctx); err != nil {
			permit.Drop()
		} else {
			permit.Record()
		}
		return err
	}
}

// concurrencyLimits is the blocking limiter that its README advises for batch clients,
// with the windows of NewDefaultLimiterWithDefaults.
func concurrencyLimits(algorithm core.Limit) gate {
	inner, err := limiter.NewDefaultLimiter(algorithm, 1e9, 1e9, 1e5, 100,
		strategy.NewSimpleStrategy(algorithm.EstimatedLimit()), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance)
	if err != nil {
		panic(err)
	}
	l := limiter.NewBlockingLimiter(inner, 0, nil)
	// It wakes every waiter at each release. To let one wait at a time only saves real time.
	turn := make(chan struct{}, 1)
	return func(ctx context.Context, fn func(context.Context) error) error {
		turn <- struct{}{}
		listener, ok := l.Acquire(ctx)
		if <-turn; !ok {
			return ctx.Err()
		}
		err := fn(ctx)
		if err != nil {
			listener.OnDropped()
		} else {
			listener.OnSuccess()
		}
		return err
	}
}
