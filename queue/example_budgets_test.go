package queue_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A job for an API that allows so many requests and so many tokens a minute. A
// Retry-After holds up every call but the one whose turn has begun. It is obeyed however
// long it is, so give the job a deadline if it must end. A panic stops the job. An error
// does not, even if every call is billed and fails: to give up after a few, see the example
// of batch.WithProgress.
func Example_apiBudgets() {
	// With golang.org/x/time/rate, these are the Wait and the WaitN of two limiters, such
	// as rate.NewLimiter(500.0/60, 10) and rate.NewLimiter(90_000.0/60, 8_000). A prompt
	// that is larger than the burst fails.
	spent := 0
	api := meteredAPI{
		waitForRequest: func(context.Context) error { return nil },
		waitForTokens:  func(_ context.Context, n int) error { spent += n; return nil },
		complete: func(_ context.Context, prompt string) (string, error) {
			if prompt == "" {
				return "", errors.New("400 empty prompt")
			}
			return strings.ToUpper(prompt), nil
		},
	}

	ctx := context.Background() // or signal.NotifyContext
	prompts := []string{"say it louder", "", "once more"}
	answers, err := completeAll(ctx, api, prompts)
	for i := range prompts {
		fmt.Printf("%q %v\n", answers[i], batch.ErrorAt(err, i))
	}
	fmt.Println(spent, "tokens")
	// Output:
	// "SAY IT LOUDER" <nil>
	// "" item 1: 400 empty prompt
	// "ONCE MORE" <nil>
	// 8 tokens
}

type meteredAPI struct {
	waitForRequest func(context.Context) error
	waitForTokens  func(ctx context.Context, n int) error
	complete       func(ctx context.Context, prompt string) (string, error)
}

// A tryLaterError is what complete returns for a 429, a 5xx or a broken connection.
// Nothing else is retried, since a call that timed out may have been billed.
type tryLaterError struct{ retryAfter time.Duration }

func (e tryLaterError) Error() string { return fmt.Sprint("try again in ", e.retryAfter) }

// completeAll returns the answers in the order of prompts, and batch.ErrorAt tells which
// of them are missing. When ctx ends or a call panics, the calls in flight get a minute to finish.
func completeAll(ctx context.Context, api meteredAPI, prompts []string) ([]string, error) {
	// The calls ask the limiters one at a time. Any call that was already waiting in a
	// limiter would go out during a pause.
	turn := queue.New(1)
	retry := batch.WithRetry(func(attempt int, err error) (time.Duration, bool) {
		var later tryLaterError
		if !errors.As(err, &later) {
			return 0, false
		}
		time.AfterFunc(later.retryAfter, turn.Pause())
		return batch.Backoff(5, time.Second, time.Minute)(attempt, err)
	})
	// A bug in reading the answers would otherwise lose every one that is paid for.
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stopAtPanic := batch.WithProgress(func(p batch.Progress) {
		if errors.As(p.Err, new(*batch.PanicError)) {
			stop(errors.New("a call panicked"))
		}
	})
	return batch.Map(ctx, 16, prompts, func(ctx context.Context, prompt string) (string, error) {
		paced := batch.WithRateLimit(func(ctx context.Context) error { return turn.Do(ctx, api.budgetFor(prompt)) })
		return batch.Wrap(api.complete, paced, retry, batch.WithTimeout(5*time.Minute), batch.WithGrace(time.Minute))(ctx, prompt)
	}, batch.ContinueOnError(), stopAtPanic)
}

// budgetFor returns a function that waits until prompt fits both budgets. The tokens come
// last, so that none are booked for a call whose turn would come after the deadline.
func (api meteredAPI) budgetFor(prompt string) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := api.waitForRequest(ctx); err != nil {
			return err
		}
		return api.waitForTokens(ctx, len(prompt)/4+1) // stands for an estimate, the answer included
	}
}
