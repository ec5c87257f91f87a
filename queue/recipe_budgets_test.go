package queue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

// A budget gives out a unit every so often. Like a rate.Limiter, it refuses at once if the
// turn would come after the deadline.
type budget struct {
	perUnit time.Duration
	mu      sync.Mutex
	free    time.Time // when all that is booked has been given out
	booked  int
}

func (b *budget) waitN(ctx context.Context, n int) error {
	b.mu.Lock()
	turn := time.Now().Add(max(time.Until(b.free), 0) + time.Duration(n)*b.perUnit)
	if deadline, ok := ctx.Deadline(); ok && turn.After(deadline) {
		b.mu.Unlock()
		return errors.New("would exceed context deadline")
	}
	b.free = turn
	b.booked += n
	b.mu.Unlock()
	return tk.Sleep(ctx, time.Until(turn))
}

// A meteredJob is 40 prompts of two tokens each. Its calls start three seconds apart: one
// for the request, and two for the tokens.
type meteredJob struct {
	tokens budget
	mu     sync.Mutex
	starts []time.Duration
}

// run has answer reply to each call, given how many have started.
func (j *meteredJob) run(ctx context.Context, answer func(ctx context.Context, nth int) error) error {
	start, requests := time.Now(), budget{perUnit: time.Second}
	j.tokens.perUnit = time.Second
	_, err := completeAll(ctx, meteredAPI{
		waitForRequest: func(ctx context.Context) error { return requests.waitN(ctx, 1) },
		waitForTokens:  j.tokens.waitN,
		complete: func(ctx context.Context, prompt string) (string, error) {
			j.mu.Lock()
			j.starts = append(j.starts, time.Since(start))
			nth := len(j.starts)
			j.mu.Unlock()
			return prompt, answer(ctx, nth)
		},
	}, slices.Repeat([]string{"hello"}, 40))
	return err
}

// answered counts the prompts that have an answer, given the error of run.
func (*meteredJob) answered(err error) (n int) {
	for i := range 40 {
		if batch.ErrorAt(err, i) == nil {
			n++
		}
	}
	return n
}

func TestAPIBudgetsLetOneCallAtMostPassARetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var job meteredJob
		err := job.run(t.Context(), func(_ context.Context, nth int) error {
			if time.Sleep(time.Second); nth == 2 {
				return fmt.Errorf("429: %w", tryLaterError{time.Minute})
			}
			return nil
		})
		tk.Is(t, err, nil)
		tk.Equal(t, "the first starts", fmt.Sprint(job.starts[:5]), "[3s 6s 9s 1m10s 1m13s]")
		tk.Equal(t, "calls", len(job.starts), 41)
		tk.Equal(t, "tokens, with those of the retry", job.tokens.booked, 2*41)
	})
}

func TestAPIBudgetsBookNoTokensInVainAtADeadline(t *testing.T) {
	for _, deadline := range []time.Duration{9500 * time.Millisecond, 11500 * time.Millisecond} { // for either budget to refuse
		tk.Bubble(t, deadline.String(), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			var job meteredJob
			err := job.run(ctx, func(context.Context, int) error { return nil })
			tk.Equal(t, "error", fmt.Sprint(err), "batch: context deadline exceeded")
			tk.Equal(t, "starts", fmt.Sprint(job.starts), "[3s 6s 9s]")
			tk.Equal(t, "tokens", job.tokens.booked, 2*3)
		})
	}
}

func TestAPIBudgetsListAFailureAndFinishPaidCallsAtShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, shutDown := context.WithCancel(t.Context())
		defer shutDown()
		time.AfterFunc(10*time.Second, shutDown)
		var job meteredJob
		err := job.run(ctx, func(ctx context.Context, nth int) error {
			if nth == 1 {
				return tk.ErrBoom
			}
			return tk.Sleep(ctx, 30*time.Second)
		})
		tk.Equal(t, "starts", fmt.Sprint(job.starts), "[3s 6s 9s]")
		tk.Equal(t, "answers", job.answered(err), 2)
		tk.Equal(t, "failures", len(tk.As[*batch.Error](t, err).Failures), 1)
	})
}

func TestAPIBudgetsStopAtAPanicAndFinishThePaidCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var job meteredJob
		err := job.run(t.Context(), func(ctx context.Context, nth int) error {
			if err := tk.Sleep(ctx, 10*time.Second); err != nil || nth > 1 {
				return err
			}
			panic("the answer has no choices")
		})
		tk.Equal(t, "starts", fmt.Sprint(job.starts), "[3s 6s 9s 12s]")
		tk.Equal(t, "answers", job.answered(err), 3)
		tk.Equal(t, "stacks in the message", strings.Count(fmt.Sprint(err), "[running"), 1)
		tk.Contains(t, fmt.Sprint(err), "the answer has no choices")
	})
}

func TestAPIBudgetsPayForFewCallsWhenEachPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls tk.Gauge
		_, err := completeAll(t.Context(), meteredAPI{
			waitForRequest: func(context.Context) error { return nil },
			waitForTokens:  func(context.Context, int) error { return nil },
			complete: func(context.Context, string) (string, error) {
				defer calls.Enter()()
				time.Sleep(time.Second)
				panic("the answer has no choices")
			},
		}, make([]string, 1000))
		tk.AtMost(t, "calls", calls.Calls(), 2*16) // a slot can start another before its panic is reported
		tk.As[*batch.PanicError](t, err)
		tk.Is(t, batch.ErrorAt(err, 999), batch.ErrNotStarted)
	})
}
