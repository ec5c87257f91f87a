package stream_test

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/batch/batch/stream"
)

// A paginated API as a source. The next page is fetched while the items of the
// last are being worked on.
func ExampleSource() {
	list := func(_ context.Context, page int) (names []string, more bool, _ error) {
		if page == 2 {
			return nil, false, errors.New("page 2: quota exceeded")
		}
		return [][]string{{"a.log", "b.log"}, {"c.log"}}[page], true, nil
	}

	objects := func(ctx context.Context, yield func(string) bool) error {
		for page := 0; ; page++ {
			names, more, err := list(ctx, page)
			for _, name := range names {
				if !yield(name) {
					return nil
				}
			}
			if err != nil || !more {
				return err
			}
		}
	}

	compress := func(_ context.Context, name string) (string, error) { return name + ".gz", nil }
	for name, err := range stream.Map(4, objects, compress).All(context.Background()) {
		fmt.Printf("%q %v\n", name, err)
	}
	// Output:
	// "a.log.gz" <nil>
	// "b.log.gz" <nil>
	// "c.log.gz" <nil>
	// "" page 2: quota exceeded
}

// The error that ends a stream comes last, so check it before using the item.
func ExampleSource_All() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for word, err := range stream.FromSeq(strings.FieldsSeq("one two three")).All(ctx) {
		if err != nil {
			fmt.Println("cut short:", err)
			break
		}
		if fmt.Println(word); word == "two" {
			cancel()
		}
	}
	// Output:
	// one
	// two
	// cut short: context canceled
}

// Any iterator can be a source, such as the sorted keys of a map.
func ExampleFromSeq() {
	stock := map[string]int{"pears": 0, "apples": 12}
	check := func(_ context.Context, name string) (string, error) { return fmt.Sprint(name, ": ", stock[name]), nil }

	names := stream.FromSeq(slices.Values(slices.Sorted(maps.Keys(stock))))
	for line, err := range stream.Map(4, names, check).All(context.Background()) {
		fmt.Println(line, err)
	}
	// Output:
	// apples: 12 <nil>
	// pears: 0 <nil>
}

// The records of a CSV file. Those before a bad line are still delivered.
func ExampleFromSeq2() {
	file := csv.NewReader(strings.NewReader("7,tea\n8,rice\n9\n"))
	records := stream.FromSeq2(func(yield func([]string, error) bool) {
		for {
			if record, err := file.Read(); err == io.EOF || !yield(record, err) {
				return
			}
		}
	})

	product := func(_ context.Context, record []string) (string, error) { return record[1], nil }
	for name, err := range stream.Map(4, records, product).All(context.Background()) {
		fmt.Printf("%q %v\n", name, err)
	}
	// Output:
	// "tea" <nil>
	// "rice" <nil>
	// "" record on line 3: wrong number of fields
}

// The sender watches a context, so that it ends too if the loop is left early.
func ExampleFromChan() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	uploads := make(chan string)
	go func() {
		defer close(uploads)
		for _, name := range []string{"cat.png", "dog.png"} {
			select {
			case uploads <- name:
			case <-ctx.Done():
				return
			}
		}
	}()

	shrink := func(_ context.Context, name string) (string, error) { return "small-" + name, nil }
	for name, err := range stream.Map(4, stream.FromChan(uploads), shrink).All(ctx) {
		fmt.Println(name, err)
	}
	// Output:
	// small-cat.png <nil>
	// small-dog.png <nil>
}
