package stream

import (
	"slices"

	"github.com/batch/batch"
	"github.com/batch/batch/internal/fault"
)

// The methods in this file are called after the run, and so need no lock.

func (r *run[T, K, R]) dropsItems() bool {
	return !r.isForEach && (r.held > 1 || r.held == 1 && !r.delivering)
}

// undelivered returns the outcomes that are left in the ring, in input order.
func (r *run[T, K, R]) undelivered() (left []*slot[T, R]) {
	for i := r.ring.head; i != r.ring.tail; i++ {
		if s := r.ring.at(i); s.done {
			left = append(left, s)
		}
	}
	slices.SortFunc(left, func(a, b *slot[T, R]) int { return a.Index - b.Index })
	return left
}

func (r *run[T, K, R]) undeliveredErrors() (errs []error) {
	for _, s := range r.undelivered() {
		if s.Err != nil {
			errs = append(errs, &batch.ItemError{Index: s.Index, Err: s.Err})
		}
	}
	return errs
}

// reportDrops passes on every item that was not delivered, with its answer.
func (r *run[T, K, R]) reportDrops(report func(Result[T, R])) {
	for _, s := range r.undelivered() {
		if s.Err = fault.Mask(s.Err); s.late && fault.OwnPanic(r.caller, s.Err) == nil {
			s.Err = fault.Pair("%v: %v", batch.ErrInterrupted, s.Err)
		}
	}
	// The items that never ran get their outcomes as the others did, which frees their keys.
	for r.started != r.ring.tail {
		var j job[T, K, R]
		r.start(&j)
		j.Err = batch.ErrNotStarted
		r.finish(&j)
	}
	for _, s := range r.undelivered() {
		report(s.Result)
	}
	for i, item := range r.keyless {
		report(Result[T, R]{Index: r.ring.tail + i, Item: item, Err: batch.ErrNotStarted})
	}
}
