package queue

import (
	"context"
	"errors"
	"fmt"

	"github.com/batch/batch/internal/fault"
)

// ErrDropped is matched by the error of a call that never ran because its
// context ended first. Under a retry, an earlier attempt may have run.
var ErrDropped = errors.New("queue: dropped")

// A dropError is made under the queue's lock, so it calls no method of the cause
// until it is asked to.
type dropError struct{ err, cause error }

func dropped(ctx context.Context) error { return &dropError{ctx.Err(), context.Cause(ctx)} }

func (e *dropError) Error() string { return fmt.Sprintf("%v: %v", ErrDropped, e.cause) }

func (e *dropError) Is(target error) bool { return errors.Is(e.cause, target) }

// Unwrap leaves a cause with a panic to Is, or the drop would count as a panic.
func (e *dropError) Unwrap() []error {
	if fault.OwnPanic(context.Background(), e.cause) != nil {
		return []error{ErrDropped, e.err}
	}
	return []error{ErrDropped, e.err, e.cause}
}
