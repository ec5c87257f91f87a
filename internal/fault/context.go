package fault

import (
	"context"
	"fmt"
	"time"
)

// ErrOver is the cause for a context that was handed to a call or a source, once the
// run that it was made for has ended. Package batch has a cause of its own like it.
var ErrOver error = overError{}

type overError struct{}

func (overError) Error() string { return "context canceled: its run is over" }
func (overError) Unwrap() error { return context.Canceled }
func (overError) ContextOver()  {}

// IsOver says whether ctx ended because the run or the attempt that it was made for did.
func IsOver(ctx context.Context) bool {
	_, ok := context.Cause(ctx).(interface{ ContextOver() })
	return ok
}

// ItemFailed returns the cause for the calls that the failure of an item cancels. It does
// not wrap the item's error, since net/http would return that to the reader of a body.
func ItemFailed(index int) error { return fmt.Errorf("item %d failed: %w", index, context.Canceled) }

// AskBoth returns ctx, which is derived from parent, with an Err and a cause that do not
// lag behind those of parent. Otherwise a call that watched parent, and returned before
// the cancellation had been passed on, would count as a failure, and another could start.
//
// Its Done channel does lag, so it is for this module's own use. Users get a plain context.
func AskBoth(ctx, parent context.Context) context.Context { return &bothContext{ctx, parent} }

type bothContext struct {
	context.Context
	parent context.Context
}

func (c *bothContext) Err() error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	return c.parent.Err()
}

// Value is how context.Cause finds the cause.
func (c *bothContext) Value(key any) any {
	if c.parent.Err() != nil && c.Context.Err() == nil {
		return c.parent.Value(key)
	}
	return c.Context.Value(key)
}

// ContextError returns an error that matches both the Err and the cause of ctx,
// or nil if ctx is not done.
func ContextError(ctx context.Context) error {
	err := ctx.Err()
	if cause := context.Cause(ctx); err != nil && cause != err {
		return Pair("%v: %v", err, cause)
	}
	return err
}

// WaitIfOverdue waits for ctx to end if its deadline has passed, for a second at
// most. Then a socket that timed out at the same deadline does not count as a failure.
func WaitIfOverdue(ctx context.Context) {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(deadline) + time.Second):
		}
	}
}
