package stream_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/batch/batch/stream"
)

// An importer: read rows, check them in parallel, and store them in groups. The
// stages are ordered, so whichever fails, the stored rows are a prefix of the input.
func ExampleChunk() {
	parse := func(_ context.Context, s string) (int, error) { return strconv.Atoi(s) }
	store := func(group []int) error { // stands for a bulk insert
		fmt.Println("stored", group)
		return nil
	}

	rows := stream.FromSeq(strings.FieldsSeq("10 20 30 40 fifty 60"))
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

// At shutdown the last group is written, though it is neither full nor due.
func ExampleSource_Until() {
	shutdown, beginShutdown := context.WithCancel(context.Background()) // or signal.NotifyContext
	clicks := make(chan int)
	go func() {
		for id := range 5 {
			clicks <- id
		}
		beginShutdown()
	}()

	groups := stream.Chunk(stream.FromChan(clicks).Until(shutdown), 3, time.Minute)
	for group, err := range groups.All(context.Background()) { // not shutdown, which would drop the group
		fmt.Println(group, err)
	}
	// Output:
	// [0 1 2] <nil>
	// [3 4] <nil>
}

// Groups that are capped in bytes. Chunk bounds the count and the wait, and a stage
// of your own splits what is too large. A message above the cap goes alone.
func ExampleChunk_bytes() {
	const maxBytes = 10
	messages := stream.FromSeq(strings.FieldsSeq("red green blue ultramarine tan pink"))
	var requests stream.Source[[]string] = func(ctx context.Context, yield func([]string) bool) error {
		return stream.Chunk(messages, 500, time.Minute)(ctx, func(group []string) bool {
			start, size := 0, 0
			for i, message := range group {
				if i > start && size+len(message) > maxBytes {
					if !yield(group[start:i:i]) {
						return false
					}
					start, size = i, 0
				}
				size += len(message)
			}
			return yield(group[start:])
		})
	}

	for request, err := range requests.All(context.Background()) {
		fmt.Println(request, err)
	}
	// Output:
	// [red green] <nil>
	// [blue] <nil>
	// [ultramarine] <nil>
	// [tan pink] <nil>
}

// Parallel bulk writers with a checkpoint. The writes end in any order, but their
// results come in input order, so the checkpoint never passes a row that is not
// stored. The window keeps groups from piling up before the writers.
func ExampleChunk_parallelWriters() {
	const writers = 3
	write := func(_ context.Context, rows []string) (last string, _ error) { // stands for a bulk insert
		if rows[0] == "e" {
			return "", fmt.Errorf("cannot write %v", rows)
		}
		return rows[len(rows)-1], nil
	}

	groups := stream.Chunk(stream.FromSeq(strings.FieldsSeq("a b c d e f g h")), 2, time.Minute)
	for last, err := range stream.Map(writers, groups, write, stream.WithWindow(writers)).All(context.Background()) {
		if err != nil {
			fmt.Println(err)
			break
		}
		fmt.Println("checkpoint at", last)
	}
	// Output:
	// checkpoint at b
	// checkpoint at d
	// item 2: cannot write [e f]
}
