package fault

import "context"

// WithCancel is context.WithCancel, except that the Err of the new context never lags
// behind that of parent. Otherwise a call that watched parent, and returned before the
// cancellation had been passed on, would count as a failure, and another could start.
func WithCancel(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	return &linkedContext{ctx, cancel, parent}, func() { cancel(nil) }
}

type linkedContext struct {
	context.Context
	cancel context.CancelCauseFunc
	parent context.Context
}

func (c *linkedContext) Err() error {
	err := c.parent.Err()
	if err == nil {
		return c.Context.Err()
	}
	// Done must be closed before Err says so. Contexts derived from this one then
	// get the parent's cause, but Canceled as their Err.
	c.cancel(context.Cause(c.parent))
	if context.Cause(c.Context) == context.Canceled {
		return context.Canceled // it may have been cancelled first, and Err must not change
	}
	return err
}
