package stream_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/stream"
)

type event struct {
	offset  int
	account string
	amount  int
}

// consume applies the events of log until shutdown, and then finishes those it has
// taken. After a failure, start it again behind the last commit. Events past that
// may have been applied already, so apply must be idempotent.
func consume(ctx, shutdown context.Context, log stream.Source[event],
	apply func(context.Context, event) (offset int, _ error), commit func(offset int) error) error {
	account := func(e event) string { return e.account }
	retried := batch.Wrap(apply, batch.WithRetry(batch.Backoff(3, time.Millisecond, time.Second)))
	applied := stream.MapByKey(8, log.Until(shutdown), account, retried)
	for offsets, err := range stream.Chunk(applied, 3, 10*time.Second).All(ctx) {
		if err == nil {
			err = commit(offsets[len(offsets)-1])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A log consumer. The events of one account are applied in order, retries included,
// and different accounts side by side. Offsets are committed in groups, in log order.
func ExampleMapByKey() {
	shutdown, beginShutdown := context.WithCancel(context.Background()) // or signal.NotifyContext
	log := make(chan event)
	go func() {
		for _, e := range []event{{0, "a", 50}, {1, "b", 20}, {2, "a", -30}, {3, "b", -15}, {4, "a", 5}} {
			log <- e
		}
		beginShutdown()
	}()

	balances := map[string]*[]int{"a": {0}, "b": {0}} // no lock: one call at a time has an account
	busy := true
	apply := func(_ context.Context, e event) (int, error) {
		if e.offset == 2 && busy {
			busy = false
			return 0, errors.New("the database is busy")
		}
		history := balances[e.account]
		*history = append(*history, (*history)[len(*history)-1]+e.amount)
		return e.offset, nil
	}
	commit := func(offset int) error {
		fmt.Println("committed", offset)
		return nil
	}

	err := consume(context.Background(), shutdown, stream.FromChan(log), apply, commit)
	fmt.Println(*balances["a"], *balances["b"], err)
	// Output:
	// committed 2
	// committed 4
	// [0 50 20 25] [0 20 5] <nil>
}
