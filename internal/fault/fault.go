// Package fault builds and inspects errors for queue and stream, by the rules of
// package batch. Where batch has a rule that is more than a few lines, fault asks
// it through its public API, so that the rule stands in one place.
package fault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/batch/batch"
)

// LimitError returns the error for a limit below 1.
func LimitError(limit int) error { return fmt.Errorf("%w, got %d", batch.ErrInvalidLimit, limit) }

// NewPanicError takes the result of recover, which is nil after Goexit. It must be
// called by the deferred function, while the stack still shows where the panic began.
func NewPanicError(value any) *batch.PanicError {
	return &batch.PanicError{Value: cmp.Or[any](value, batch.ErrGoexit), Stack: debug.Stack()}
}

// OwnPanic returns a panic that is in err and not in the cause of ctx, or nil.
func OwnPanic(ctx context.Context, err error) *batch.PanicError {
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if _, ok := cause.(*batch.ItemError); ok {
		cause = errors.Join(cause) // or it would pass for a failure of the run below
	}
	return (&batch.Error{Cause: cause, Failures: []*batch.ItemError{{Err: err}}}).Panic()
}

// Retryable says whether batch.WithRetry would ask its policy about err. If not,
// final is the error that it would return.
func Retryable(ctx context.Context, err error) (ok bool, final error) {
	fail := func(context.Context, int) (int, error) { return 0, err }
	_, final = batch.Wrap(fail, batch.WithRetry(func(int, error) (time.Duration, bool) {
		ok = true
		return 0, false
	}))(ctx, 0)
	return ok, final
}

// Pair is fmt.Errorf for two wrapped errors, except that it calls none of their
// methods until its message is asked for. format has a %v for each.
func Pair(format string, first, second error) error { return &pair{format, first, second} }

type pair struct {
	format        string
	first, second error
}

func (e *pair) Error() string   { return fmt.Sprintf(e.format, e.first, e.second) }
func (e *pair) Unwrap() []error { return []error{e.first, e.second} }
func (e *pair) NoJoin()         {} // tells batch.ErrorAt and IsCancellation not to look inside

// Mask returns err, but if that holds the answer of another run or group, it returns an
// error that matches all that err does except batch.ErrNotStarted and batch.ErrInterrupted.
func Mask(err error) error {
	if err != nil && (Is(err, batch.ErrNotStarted) || Is(err, batch.ErrInterrupted)) {
		return &maskedError{err}
	}
	return err
}

type maskedError struct{ err error }

func (e *maskedError) Error() string        { return fmt.Sprint(e.err) }
func (e *maskedError) Is(target error) bool { return !isAnswer(target) && errors.Is(e.err, target) }
func (e *maskedError) As(target any) bool   { return errors.As(e.err, target) }
func (e *maskedError) Unmask() error        { return e.err }

// masked is how the searches, here and in batch, know the masked errors of both.
type masked interface{ Unmask() error }

func isAnswer(err error) bool { return err == batch.ErrNotStarted || err == batch.ErrInterrupted }
