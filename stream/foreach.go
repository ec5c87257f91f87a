package stream

import (
	"context"

	"github.com/batch/batch"
	"github.com/batch/batch/internal/fault"
)

// ForEach calls fn on each item of src, at most limit calls at a time, and returns
// when src has ended and the calls have returned. The first failure cancels the
// other calls, and is returned as a [*batch.ItemError].
//
// It takes an item only when a slot is free. So several can share one channel, and
// after a failure the rest is still in it. Every item that it takes is passed to fn,
// if need be with a context that has just been cancelled.
//
// To let the running calls finish at shutdown, use [Source.Until] rather than cancel ctx.
func ForEach[T any](ctx context.Context, limit int, src Source[T], fn func(context.Context, T) error) error {
	if limit < 1 {
		return fault.LimitError(limit)
	}
	p := &pool[T]{fn: fn, feed: feed{capacity: limit}}
	err := p.run(ctx,
		func(ctx context.Context) error { return src(ctx, p.accept) },
		func() error { return deliver(&p.feed, p.take, nil) })
	return withPanics(ctx, err, append(p.failures, p.srcErr)...)
}

// A pool is one run of ForEach. It is not a Map, because that lets items wait for a
// worker, and drops them at a failure. It holds an item while its call runs.
type pool[T any] struct {
	fn func(context.Context, T) error

	feed     // its mu guards the rest
	taken    int
	closed   bool    // the source has been told to stop
	failures []error // those that take has not returned, oldest first
}

// accept is the source's yield. It starts the call, and waits for the next free slot.
func (p *pool[T]) accept(item T) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	// Only a source that yields from several goroutines finds no slot free here.
	p.waitForRoom()
	if p.full() || p.closed || p.srcDone {
		return false
	}
	index := p.taken
	p.taken++
	p.held++
	p.join.Go(func() { p.call(index, item) })

	p.waitForRoom()
	p.closed = p.stopped()
	return !p.closed
}

func (p *pool[T]) call(index int, item T) {
	p.try(func(ctx context.Context) error {
		err := p.fn(ctx, item)
		if err != nil {
			fault.WaitIfOverdue(p.caller)
		}
		return err
	}, func(err error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if err != nil {
			p.halted = true
			p.failures = append(p.failures, &batch.ItemError{Index: index, Err: err})
		}
		p.release(1)
		if p.stopped() || p.srcDone {
			p.hasOutcome.Signal()
		}
	})
}

// take returns the first failure, if any. A pool has no values to deliver. It needs p.mu held.
func (p *pool[T]) take() (none struct{}, ok bool, err error) {
	if len(p.failures) > 0 {
		err, p.failures = p.failures[0], p.failures[1:]
	}
	return none, false, err
}
