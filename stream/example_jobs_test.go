package stream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batch/batch/queue"
	"github.com/batch/batch/stream"
)

// An importer: read rows, check them in parallel, and store them in groups. The
// stages are ordered, so whichever fails, the stored rows are a prefix of the input.
func ExampleChunk() {
	store := func(group []int) error { // stands for a bulk insert
		fmt.Println("stored", group)
		return nil
	}

	rows := lines(strings.NewReader("10\n20\n30\n40\nfifty\n60\n"))
	checked := stream.Map(4, rows, parse)
	stored := 0
	for group, err := range stream.Chunk(checked, 3, time.Minute).All(context.Background()) {
		if err == nil {
			err = store(group)
		}
		if err != nil {
			fmt.Printf("resume at row %d: %v\n", stored+1, err)
			break
		}
		stored += len(group)
	}
	// Output:
	// stored [10 20 30]
	// stored [40]
	// resume at row 5: item 4: strconv.Atoi: parsing "fifty": invalid syntax
}

// A pool that drains at shutdown. Only the source is stopped, so the jobs in
// flight finish and the others stay in the channel.
func ExampleForEach() {
	jobs := make(chan string, 3)
	jobs <- "resize"
	jobs <- "encode"
	jobs <- "upload"
	shutdown, beginShutdown := context.WithCancel(context.Background()) // or signal.NotifyContext
	defer beginShutdown()

	untilShutdown := func(ctx context.Context, yield func(string) bool) error {
		either, cancel := context.WithCancel(shutdown)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)() // a failure must stop the source too
		if err := stream.FromChan(jobs)(either, yield); shutdown.Err() == nil {
			return err
		}
		return nil
	}
	err := stream.ForEach(context.Background(), 1, untilShutdown, func(ctx context.Context, job string) error {
		if job == "encode" {
			beginShutdown()
		}
		fmt.Println("finished", job)
		return ctx.Err()
	})
	fmt.Println(len(jobs), "left, error:", err)
	// Output:
	// finished resize
	// finished encode
	// 1 left, error: <nil>
}

// A log consumer. The records of one key are handled in order, and different keys
// side by side. The window bounds the backlog, and offsets are committed in log
// order. Records after the last commit may have been handled, and will be again.
func ExampleMap_logConsumer() {
	type record struct {
		offset  int
		account string
		amount  int
	}
	log := stream.FromSeq(slices.Values([]record{{0, "a", 50}, {1, "b", 20}, {2, "a", -30}, {3, "b", -90}, {4, "b", 5}}))
	balances := map[string]*int{"a": new(int), "b": new(int)}
	apply := func(r record) error {
		if *balances[r.account]+r.amount < 0 {
			return errors.New("overdrawn")
		}
		*balances[r.account] += r.amount
		return nil
	}

	ctx, cancel := context.WithCancel(context.Background())
	q := queue.New(8)
	account := queue.PerKey[string](q, 1)
	// The tasks run under the consumer's context, which outlives that of the stage.
	tasks := stream.Map(1, log, func(_ context.Context, r record) (*queue.Task[int], error) {
		key := account(r.account)
		return queue.Submit(ctx, key, func(context.Context) (int, error) {
			resume := key.Pause() // after an error or a panic, no later record of this key starts
			if err := apply(r); err != nil {
				return 0, err
			}
			resume()
			return r.offset, nil
		}), nil
	}, stream.WithWindow(100))

	for task, err := range tasks.All(ctx) {
		var offset int
		if err == nil {
			offset, err = task.Wait(ctx)
		}
		if err != nil {
			fmt.Println("stopped:", err)
			break
		}
		fmt.Println("committed", offset)
	}
	cancel() // drops the backlog
	fmt.Println(q.Wait(context.Background()), *balances["a"], *balances["b"])
	// Output:
	// committed 0
	// committed 1
	// committed 2
	// stopped: overdrawn
	// <nil> 20 20
}
