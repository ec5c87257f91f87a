package queue_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

func TestCancellingNestedGroupsTakesPolynomialTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const depth = 20
		outermost, q := &tk.Context{Context: endsAfter(t, time.Second)}, queue.New(math.MaxInt)
		fn := sleep(time.Hour)
		for range depth {
			inner := fn
			fn = func(ctx context.Context) error { return throughGroup(ctx, q, inner) }
		}
		tk.Is(t, fn(outermost), batch.ErrInterrupted, context.DeadlineExceeded)
		tk.AtMost(t, "calls of Err", outermost.Asked.Load(), 10*depth*depth)
	})
}

func TestContextThatAnItemDerivesEndsAsItsParentDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		caller := &tk.Context{Context: endsAfter(t, time.Second), Lag: time.Second}
		throughGroup(caller, queue.New(1), func(ctx context.Context) error {
			derived, cancel := context.WithCancel(ctx)
			defer cancel()
			<-caller.Done()
			_ = ctx.Err()
			<-derived.Done()
			tk.Equal(t, "Err", ctx.Err(), context.DeadlineExceeded)
			tk.Equal(t, "Err of the derived context", derived.Err(), context.DeadlineExceeded)
			return nil
		})
	})
}

func TestAnswersOfAGroupExcludeEachOtherWhenPassedOn(t *testing.T) {
	for _, inner := range []error{batch.ErrNotStarted, batch.ErrInterrupted} {
		tk.Bubble(t, inner.Error(), func(t *testing.T) {
			passOn := func(context.Context) error { return fmt.Errorf("%w: %w", inner, io.EOF) }
			failed := throughGroup(t.Context(), queue.New(1), passOn)
			tk.Equal(t, "answer", answerOf(failed), "failed")
			tk.Is(t, failed, io.EOF)

			cutOff := throughGroup(endsAfter(t, time.Second), queue.New(1), func(ctx context.Context) error { <-ctx.Done(); return passOn(ctx) })
			tk.Is(t, cutOff, batch.ErrInterrupted, io.EOF)
			tk.IsNot(t, cutOff, batch.ErrNotStarted)
		})
	}
}

func TestItemOfARunThatPassesOnTheAnswerOfAGroupHasRun(t *testing.T) {
	full := queue.New(1).WithMaxWaiting(0)
	full.Pause()
	err := batch.ForEach(t.Context(), 1, batch.Range(1), func(ctx context.Context, _ int) error { return throughGroup(ctx, full, nothing) })
	tk.Equal(t, "answer", answerOf(batch.ErrorAt(err, 0)), "failed")
	tk.Is(t, err, queue.ErrFull)
}

func TestAnswerOfAGroupHidesNothingFromTheRetries(t *testing.T) {
	_, noTurn := batch.Wrap(withItem(nothing), batch.WithRateLimit(fail))(t.Context(), 0)
	for name, final := range map[string]error{"a panic": &batch.PanicError{}, "the error of a rate limit": noTurn} {
		var attempts tk.Gauge
		queue.New(1).WithRetry(every(0, 3)).Do(t.Context(), func(ctx context.Context) error {
			attempts.Enter()()
			return throughGroup(ctx, queue.New(1), func(context.Context) error { return errors.Join(batch.ErrNotStarted, final) })
		})
		tk.Equal(t, "attempts after "+name, attempts.Calls(), 1)
	}
}

func TestErrorAtDoesNotLookIntoTheAnswerOfAGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := throughGroup(endsAfter(t, time.Second), queue.New(1), func(ctx context.Context) error {
			return batch.ForEach(ctx, 1, []time.Duration{0, time.Hour}, tk.Sleep)
		})
		tk.Is(t, answer, batch.ErrInterrupted)
		tk.Equal(t, "ErrorAt", batch.ErrorAt(answer, 0), answer)
	})
}
