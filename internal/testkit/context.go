package testkit

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"
)

// Forever is a Lag that no test outlasts.
const Forever = time.Duration(math.MaxInt64)

// Context departs from the context inside it in the ways that its fields say.
// It holds open moments that are otherwise too short to test.
type Context struct {
	context.Context
	At   time.Time     // the deadline that it reports, whenever it really ends
	Deaf bool          // only Err reports the end; Done is nil
	Lag  time.Duration // how long its end takes to reach the contexts derived from it

	Links atomic.Int64 // with a Lag, the registrations that have not been stopped
	Asked atomic.Int64 // the calls of Err
}

// Err counts its calls.
func (c *Context) Err() error {
	c.Asked.Add(1)
	return c.Context.Err()
}

// Deadline returns At, if that is set.
func (c *Context) Deadline() (time.Time, bool) {
	if c.At.IsZero() {
		return c.Context.Deadline()
	}
	return c.At, true
}

// Done returns nil if c is Deaf.
func (c *Context) Done() <-chan struct{} {
	if c.Deaf {
		return nil
	}
	return c.Context.Done()
}

// Value hides the inner context if there is a Lag, so that package context
// has to call AfterFunc.
func (c *Context) Value(key any) any {
	if c.Lag > 0 {
		return nil
	}
	return c.Context.Value(key)
}

// AfterFunc calls f a Lag after the end.
func (c *Context) AfterFunc(f func()) (stop func() bool) {
	c.Links.Add(1)
	stopInner := context.AfterFunc(c.Context, func() {
		if c.Lag != Forever {
			time.AfterFunc(c.Lag, f)
		}
	})
	return func() bool {
		c.Links.Add(-1)
		return stopInner()
	}
}

// Over fails the test unless ctx has ended with a cause which says that its run is over.
func Over(t testing.TB, ctx context.Context) {
	t.Helper()
	Equal(t, "Err", ctx.Err(), context.Canceled)
	Is(t, context.Cause(ctx), context.Canceled)
	Contains(t, fmt.Sprint(context.Cause(ctx)), "is over")
}
