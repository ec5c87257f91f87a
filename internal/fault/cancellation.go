package fault

import (
	"context"
	"fmt"
	"slices"

	"github.com/batch/batch"
)

// IsCancellation says whether one of contexts has ended, and err tells of nothing else:
// every part of it matches context.Canceled, or the Err or the cause of such a context.
//
// The failure of an item and a panic are never a cancellation, whatever they match. This module's
// own error for a backoff or a wait that was cut off is one, whatever the attempt before said.
func IsCancellation(err error, contexts ...context.Context) bool {
	e := endOf(contexts...)
	return e != nil && e.matches(err) && !e.isFailure(err)
}

// Explain returns reason, which tells of the end of ctx, with a message that also names the
// first of errs to say more than that. errors.Is sees only reason. A panic is not named.
func Explain(ctx context.Context, reason error, errs []error) error {
	e := endOf(ctx)
	for _, err := range errs {
		if inner, ok := err.(*explained); ok {
			err = inner.more
		}
		if e.isExceededBy(err) && OwnPanic(ctx, err) == nil {
			return &explained{reason, err}
		}
	}
	return reason
}

type explained struct{ reason, more error }

func (e *explained) Error() string { return fmt.Sprintf("%v; %v", e.reason, e.more) }
func (e *explained) Unwrap() error { return e.reason }
func (e *explained) Explained()    {} // lets package batch recognise it

// An end holds the errors that only say that some contexts have ended.
type end []error

// endOf returns nil if none of contexts has ended.
func endOf(contexts ...context.Context) (e end) {
	for _, ctx := range contexts {
		if WaitIfOverdue(ctx); ctx.Err() != nil {
			e = append(e, context.Canceled, ctx.Err(), context.Cause(ctx))
		}
	}
	return e
}

func (e end) matches(err error) bool {
	return slices.ContainsFunc(e, func(target error) bool { return Is(err, target) })
}

// isOther says whether err, as one part of an error, tells of something other than e.
func (e end) isOther(err error) bool {
	run, isRun := err.(*batch.Error)
	return !e.matches(err) && !isAnswer(err) || isRun && len(run.Failures) > 0 && !slices.Contains(e, err)
}

// isFailure says whether any part of err tells of something other than e, in a way that errors.Is can see.
func (e end) isFailure(err error) (failed bool) {
	Search(err, func(err error) bool {
		if failed = failed || e.isOther(err); failed || slices.Contains(e, err) {
			return false
		}
		switch own := err.(type) {
		case *batch.ItemError, *batch.PanicError:
			failed = true
		case interface{ ContextCause() error }: // a call that a queue has dropped
			failed = e.isFailure(own.ContextCause())
		case interface{ CutOff() bool }:
			if own.CutOff() {
				failed = e.isFailure(unwrap(err)[0])
				return false
			}
		}
		return !failed
	})
	return failed
}

// isExceededBy says whether any part of err tells of something other than e, if only in its message.
func (e end) isExceededBy(err error) (more bool) {
	Search(err, func(err error) bool {
		more = more || e.isOther(err)
		switch err := err.(type) {
		case *explained:
			more = more || !slices.Contains(e, error(err))
		case *batch.Error: // of its interrupted items, only the earliest can be had
			more = more || isOfARun(*err) && !slices.Contains(e, error(err)) && e.isExceededBy(batch.FirstError(err))
		}
		return !more && !slices.Contains(e, err)
	})
	return more
}
