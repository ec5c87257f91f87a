package stream_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/stream"
)

// A log consumer. The events of one account are applied in order, and different accounts
// side by side. A poison event, or one that panics, is set aside, even if a bug makes them
// all panic. A failure of the source or of a rate limit ends the consumer at once. Any other
// error is taken for an outage and retried without end. That holds up the commits, and soon
// every account and the source, so apply should log it. A source that is held up cannot
// report a lost partition, so commit must refuse a consumer that has been replaced.
func Example_logConsumer() {
	events := []event{{0, "a", 50}, {1, "b", 20}, {2, "a", 0}, {3, "a", -30}}
	books := &memoryBooks{balances: map[string]int{}, booked: map[int]bool{}}

	// The second run gets the same events, as after a crash just before the commit.
	for range 2 {
		shutdown, beginShutdown := context.WithCancel(context.Background()) // or signal.NotifyContext
		log := make(chan event)
		go func() {
			for _, e := range events {
				log <- e
			}
			beginShutdown()
		}()
		err := consume(shutdown, stream.FromChan(log), books)
		fmt.Println(books.balances, "committed", books.committed, err)
	}
	// Output:
	// set aside 2: poison: no amount
	// map[a:20 b:20] committed 3 <nil>
	// set aside 2: poison: no amount
	// map[a:20 b:20] committed 3 <nil>
}

type event struct {
	offset  int
	account string
	amount  int
}

// errPoison marks the error of an event that can never be applied.
var errPoison = errors.New("poison")

// A bookkeeper gets the events after the last commit again at a restart, so to apply
// one twice, or set it aside twice, must change nothing.
type bookkeeper interface {
	apply(context.Context, event) (balance int, _ error)
	setAside(ctx context.Context, e event, why error) error
	commit(ctx context.Context, offset int) error
}

// consume applies the events of log until shutdown, and then takes up to 30 seconds to
// finish those in hand. However it ends, start it again after the last commit.
func consume(shutdown context.Context, log stream.Source[event], books bookkeeper) error {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(shutdown))
	defer cancel(nil)
	defer context.AfterFunc(shutdown, func() { time.AfterFunc(30*time.Second, func() { cancel(nil) }) })()

	// After a source has failed, a stream would still finish and commit the events in hand.
	events := func(ctx context.Context, yield func(event) bool) error {
		err := log(ctx, yield)
		if err != nil && ctx.Err() == nil {
			cancel(err)
		}
		return err
	}

	// To give up in an outage would let the next event of the account go first.
	retry := batch.WithRetry(func(attempt int, err error) (time.Duration, bool) {
		wait, _ := batch.Backoff(math.MaxInt, time.Second, time.Minute)(attempt, err)
		return wait, !errors.Is(err, errPoison)
	})
	apply := func(ctx context.Context, e event) (int, error) {
		balance, err := batch.Wrap(books.apply, retry, batch.WithTimeout(time.Minute))(ctx, e)
		// The error of a rate limit is never retried. After the cancel, no result reaches settle.
		if err != nil && !errors.Is(err, errPoison) && !errors.As(err, new(*batch.PanicError)) {
			cancel(err)
		}
		return balance, err
	}
	results := stream.TryMapByKey(8, events, func(e event) string { return e.account }, apply)
	for group, err := range stream.Chunk(results, 100, time.Second).Until(shutdown).All(ctx) {
		if err == nil {
			err = settle(ctx, group, books)
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err) // so that a failure does not pass for a cancellation
		}
	}
	return nil
}

// settle commits a group of results, once its failed events are safely set aside.
func settle(ctx context.Context, group []stream.Result[event, int], books bookkeeper) error {
	for _, r := range group {
		if r.Err != nil {
			if err := books.setAside(ctx, r.Item, r.Err); err != nil {
				return err
			}
		}
	}
	return books.commit(ctx, group[len(group)-1].Item.offset)
}

// memoryBooks stands for a database.
type memoryBooks struct {
	mu        sync.Mutex // stands for a transaction
	balances  map[string]int
	booked    map[int]bool // stands for a unique key on the offset
	committed int
}

// apply notes each offset together with its amount. To keep only an account's highest
// offset would pass a poison event for booked, if a crash came before it was set aside.
func (b *memoryBooks) apply(_ context.Context, e event) (balance int, _ error) {
	if e.amount == 0 {
		return 0, fmt.Errorf("%w: no amount", errPoison)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.booked[e.offset] {
		b.booked[e.offset] = true
		b.balances[e.account] += e.amount
	}
	return b.balances[e.account], nil
}

func (b *memoryBooks) setAside(_ context.Context, e event, why error) error {
	fmt.Printf("set aside %d: %v\n", e.offset, why) // stands for a table with the offset as its key
	return nil
}

func (b *memoryBooks) commit(_ context.Context, offset int) error {
	b.committed = offset
	return nil
}
