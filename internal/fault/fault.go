// Package fault builds and inspects errors for queue and stream, by the rules of
// package batch. That has a private copy of these functions, because its three
// files must compile alone.
package fault

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/batch/batch"
)

// Recovered turns the result of recover into an error, taking nil for Goexit.
// It must be called by the deferred function, while the stack still shows where
// the panic began.
func Recovered(value any) *batch.PanicError {
	if value == nil {
		value = batch.ErrGoexit
	}
	return &batch.PanicError{Value: value, Stack: debug.Stack()}
}

// PanicIn returns the first PanicError in err, or nil. An error whose methods
// panic, or that wraps itself, ends only its own branch of the search.
func PanicIn(err error) *batch.PanicError { return findPanic(err, 10_000) }

func findPanic(err error, depth int) (p *batch.PanicError) {
	defer func() { _ = recover() }()
	if e, ok := err.(interface{ As(any) bool }); depth == 0 || ok && e.As(&p) {
		return p
	}
	switch e := err.(type) {
	case *batch.PanicError:
		return e
	case interface{ Unwrap() error }:
		return findPanic(e.Unwrap(), depth-1)
	case interface{ Unwrap() []error }:
		for _, branch := range e.Unwrap() {
			if p = findPanic(branch, depth-1); p != nil {
				break
			}
		}
	}
	return p
}

// Context returns an error that matches both the Err and the cause of ctx, or
// nil if ctx is not done.
func Context(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); cause != err {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return err
}

// Limit returns the error for a limit below 1, or nil for any other.
func Limit(limit int) error {
	if limit >= 1 {
		return nil
	}
	return fmt.Errorf("%w, got %d", batch.ErrInvalidLimit, limit)
}

// CatchUp waits, a second at most, for ctx to end if its deadline has passed.
// A socket that was given the same deadline can time out first.
func CatchUp(ctx context.Context) {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(deadline) + time.Second):
		}
	}
}
