package stream_test

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/batch/batch/stream"
)

// A pool that drains at shutdown. Only the source is stopped, so the jobs in
// flight finish and the others stay in the channel.
func ExampleForEach() {
	jobs := make(chan string, 3)
	jobs <- "resize"
	jobs <- "encode"
	jobs <- "upload"
	shutdown, beginShutdown := context.WithCancel(context.Background()) // or signal.NotifyContext
	defer beginShutdown()

	untilShutdown := stream.FromChan(jobs).Until(shutdown)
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

// A producer that must wait while the backlog is full. The channel's buffer is the
// backlog: here 4 jobs run, 10 wait, and the next send blocks.
func ExampleForEach_backlog() {
	backlog := make(chan int, 10)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel() // frees the producer if a job fails
	go func() {
		defer close(backlog)
		for job := range 100 {
			select {
			case backlog <- job:
			case <-ctx.Done():
				return
			}
		}
	}()

	var done atomic.Int64
	err := stream.ForEach(ctx, 4, stream.FromChan(backlog), func(context.Context, int) error {
		done.Add(1)
		return nil
	})
	fmt.Println(done.Load(), "done, error:", err)
	// Output: 100 done, error: <nil>
}
