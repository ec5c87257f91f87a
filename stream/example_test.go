package stream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/stream"
)

func parse(_ context.Context, s string) (int, error) { return strconv.Atoi(s) }

// The lines of a reader go through two stages, each with a limit of its own.
func ExampleMap() {
	lookUp := func(_ context.Context, id int) (string, error) {
		return fmt.Sprintf("user-%03d", id), nil // stands for a request
	}

	ids := stream.Map(2, lines(strings.NewReader("7\n42\n9\n")), parse)
	users := stream.Map(8, ids, batch.Wrap(lookUp, batch.WithTimeout(time.Second)))
	for user, err := range users.All(context.Background()) {
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println(user)
	}
	// Output:
	// user-007
	// user-042
	// user-009
}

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

// Log the failures and go on.
func ExampleTryMap() {
	sum := 0
	for r, err := range stream.TryMap(4, lines(strings.NewReader("1\ntwo\n3")), parse).All(context.Background()) {
		switch {
		case err != nil:
			fmt.Println("cannot read on:", err)
		case r.Err != nil:
			fmt.Printf("skipping line %d, %q\n", r.Index+1, r.Item)
		default:
			sum += r.Value
		}
	}
	fmt.Println("sum:", sum)
	// Output:
	// skipping line 2, "two"
	// sum: 4
}

// The count of results is the place to resume. Some later items may run twice,
// so that must be harmless.
func ExampleMap_resume() {
	rows := []string{"a", "b", "c", "d"}
	locked := true
	migrate := func(_ context.Context, row string) (string, error) {
		if row == "c" && locked {
			return "", errors.New("row is locked")
		}
		return strings.ToUpper(row), nil
	}

	done := 0
	for range 2 {
		rest := stream.FromSeq(slices.Values(rows[done:]))
		for row, err := range stream.Map(2, rest, migrate, stream.WithWindow(4)).All(context.Background()) {
			if err != nil {
				fmt.Printf("stopped after %d rows: %v\n", done, err)
				break
			}
			fmt.Println(row)
			done++
		}
		locked = false
	}
	// Output:
	// A
	// B
	// stopped after 2 rows: item 2: row is locked
	// C
	// D
}

// Ask all the mirrors, and take the first answer. To leave the loop cancels the rest.
func ExampleUnordered() {
	mirrors := make(chan string, 2)
	mirrors <- "far"
	mirrors <- "near"
	ping := func(ctx context.Context, mirror string) (string, error) {
		if mirror == "far" {
			<-ctx.Done() // too slow
		}
		return mirror, ctx.Err()
	}

	for mirror, err := range stream.Map(2, stream.FromChan(mirrors), ping, stream.Unordered()).All(context.Background()) {
		fmt.Println(mirror, err)
		break
	}
	// Output: near <nil>
}
