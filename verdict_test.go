package batch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/internal/fault"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
	"github.com/batch/batch/stream"
)

// A verdict is what a part of this module makes of the error of a call.
type verdict struct {
	retried  bool // if it comes while the context is alive
	panicked bool // and so is reported even if it comes after the stop
}

// A judge runs fn once, with a retry policy, and says whether it counted as a panic.
type judge func(ctx context.Context, fn func(context.Context, int) (int, error), policy batch.RetryPolicy) (panicked bool)

var judges = map[string]judge{
	"Map": func(ctx context.Context, fn func(context.Context, int) (int, error), policy batch.RetryPolicy) bool {
		_, err := batch.Map(ctx, 1, batch.Range(1), fn, batch.WithRetry(policy))
		return err.(*batch.Error).Panic() != nil
	},
	"stream": func(ctx context.Context, fn func(context.Context, int) (int, error), policy batch.RetryPolicy) bool {
		err := stream.TryMap(1, stream.FromSeq(slices.Values(batch.Range(1))), batch.Wrap(fn, batch.WithRetry(policy)))(ctx,
			func(stream.Result[int, int]) bool { return true })
		return fault.OwnPanic(ctx, err) != nil
	},
	"task": func(ctx context.Context, fn func(context.Context, int) (int, error), policy batch.RetryPolicy) bool {
		q := queue.New(1).WithRetry(policy)
		queue.Submit(ctx, q, func(ctx context.Context) (int, error) { return fn(ctx, 0) })
		return q.Wait(context.Background()) != nil
	},
	"group": func(ctx context.Context, fn func(context.Context, int) (int, error), policy batch.RetryPolicy) bool {
		q, g := queue.New(1).WithRetry(policy), queue.NewGroup(ctx, fn)
		g.Add(q, 0)
		for range g.Results() {
		}
		return q.Stats().Panics > 0
	},
}

// The rules for errors stand in errors.go and again in internal/fault. This keeps them in step.
func TestEveryPartGivesOddErrorsTheSameVerdict(t *testing.T) {
	theirs, own := &batch.PanicError{Value: "theirs"}, &batch.PanicError{Value: "own"}
	_, noTurn := batch.Wrap(func(context.Context, int) (int, error) { return 0, nil },
		batch.WithRateLimit(func(context.Context) error { return io.EOF }))(t.Context(), 0)
	run := func(errs []error, opts ...batch.Option) error {
		return batch.ForEach(t.Context(), 1, errs, func(_ context.Context, err error) error { return err }, opts...)
	}
	_, huge := tk.BigError(t, 200_000)
	ordinary, panicked, final := verdict{retried: true}, verdict{panicked: true}, verdict{}

	for name, c := range map[string]struct {
		err  error
		want verdict
	}{
		"a plain error":                     {tk.ErrBoom, ordinary},
		"a cancellation of its own":         {context.Canceled, ordinary},
		"methods that panic":                {tk.Broken, ordinary},
		"a nil *Error":                      {(*batch.Error)(nil), ordinary},
		"a nil *ItemError":                  {(*batch.ItemError)(nil), ordinary},
		"an empty Error":                    {new(batch.Error), ordinary},
		"wraps itself":                      {tk.Ouroboros{}, ordinary},
		"lists itself":                      {tk.Hydra{}, ordinary},
		"lists itself beside an answer":     {errors.Join(batch.ErrNotStarted, tk.Hydra{}), ordinary},
		"a huge run":                        {huge, ordinary},
		"a panic":                           {own, panicked},
		"a panic behind methods that panic": {errors.Join(tk.Broken, own), panicked},
		"a panic behind a loop":             {errors.Join(tk.Hydra{}, own), panicked},
		"a panic that only As shows":        {tk.Opaque{Inner: own}, panicked},
		"a panic beside an answer":          {run([]error{errors.Join(batch.ErrInterrupted, own)}), panicked},
		"a panic in a run that went on":     {run([]error{tk.ErrBoom, own}, batch.ContinueOnError()), panicked},
		"a panic in an Error built by hand": {&batch.Error{Failures: []*batch.ItemError{{Err: own}}}, panicked},
		"a panic behind a huge run":         {errors.Join(huge, own), panicked},
		"no turn":                           {fmt.Errorf("get: %w", noTurn), final},
		"no turn stopped a run":             {run([]error{noTurn}), final},
		"no turn in a run that went on":     {run([]error{noTurn}, batch.ContinueOnError()), ordinary},
	} {
		for part, judge := range judges {
			tk.Bubble(t, name+"/"+part, func(t *testing.T) {
				var got verdict
				policy := func(int, error) (_ time.Duration, retry bool) { got.retried = true; return 0, false }
				judge(t.Context(), func(context.Context, int) (int, error) { return 0, c.err }, policy)

				// Now the error comes after the stop, whose cause it passes on too.
				ctx, cancel := context.WithCancelCause(t.Context())
				got.panicked = judge(ctx, func(ctx context.Context, _ int) (int, error) {
					cancel(theirs)
					return 0, errors.Join(theirs, c.err)
				}, nil)
				tk.Equal(t, "retried and panicked", got, c.want)
			})
		}
	}
}
