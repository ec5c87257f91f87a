package batch_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/batch/batch"
)

func parse(_ context.Context, s string) (int, error) { return strconv.Atoi(s) }

func ExampleMap() {
	stock := map[string]int{"bolt": 120, "nut": 75, "washer": 0}
	lookUp := func(ctx context.Context, part string) (int, error) {
		n, ok := stock[part] // stands for a request to a warehouse
		if !ok {
			return 0, errors.New("not found")
		}
		return n, nil
	}

	fmt.Println(batch.Map(context.Background(), 2, []string{"nut", "washer", "bolt"}, lookUp))

	_, err := batch.Map(context.Background(), 2, []string{"nut", "rivet", "bolt"}, lookUp)
	fmt.Println(err)
	// Output:
	// [75 0 120] <nil>
	// batch: item 1: not found
}

func ExampleForEach() {
	var sent atomic.Int64
	err := batch.ForEach(context.Background(), 2, []string{"part one", "part two", "end"},
		func(ctx context.Context, part string) error {
			sent.Add(int64(len(part))) // stands for an upload
			return nil
		})
	fmt.Println(sent.Load(), "bytes sent, error:", err)
	// Output: 19 bytes sent, error: <nil>
}

func ExampleErrorAt() {
	files := []string{"small", "huge", "corrupt", "last"}
	err := batch.ForEach(context.Background(), 2, files, func(ctx context.Context, file string) error {
		switch file {
		case "huge":
			<-ctx.Done() // still uploading when the run stops
			return ctx.Err()
		case "corrupt":
			return errors.New("bad checksum")
		}
		return nil
	})

	for i, file := range files {
		switch err := batch.ErrorAt(err, i); {
		case err == nil:
			fmt.Println(file, "was uploaded")
		case errors.Is(err, batch.ErrInterrupted):
			fmt.Println(file, "may be half uploaded")
		case errors.Is(err, batch.ErrNotStarted):
			fmt.Println(file, "was not touched")
		default:
			fmt.Println(file, "failed:", err)
		}
	}
	// Output:
	// small was uploaded
	// huge may be half uploaded
	// corrupt failed: item 2: bad checksum
	// last was not touched
}

func ExamplePanicError() {
	_, err := batch.Map(context.Background(), 2, []int{4, 0}, func(_ context.Context, n int) (int, error) {
		return 100 / n, nil
	})
	var p *batch.PanicError
	if errors.As(err, &p) {
		fmt.Println(p.Value) // p.Stack says where
	}
	// Output: runtime error: integer divide by zero
}

func ExampleContinueOnError() {
	fields := []string{"1", "two", "3", "4.0"}
	numbers, err := batch.Map(context.Background(), 2, fields, parse, batch.ContinueOnError())

	fmt.Println(numbers)
	var run *batch.Error
	if errors.As(err, &run) {
		for _, f := range run.Failures {
			fmt.Println(fields[f.Index], "is no integer")
		}
	}
	// Output:
	// [1 0 3 0]
	// two is no integer
	// 4.0 is no integer
}

func ExampleWithProgress() {
	_, err := batch.Map(context.Background(), 2, []string{"1", "2", "3"}, parse,
		batch.WithProgress(func(p batch.Progress) {
			fmt.Printf("%d of %d\n", p.Done, p.Total)
		}))
	fmt.Println(err)
	// Output:
	// 1 of 3
	// 2 of 3
	// 3 of 3
	// <nil>
}
