package stream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/stream"
)

// Two stages, each with a limit of its own.
func ExampleMap() {
	parse := func(_ context.Context, s string) (int, error) { return strconv.Atoi(s) }
	lookUp := func(_ context.Context, id int) (string, error) {
		return fmt.Sprintf("user-%03d", id), nil // stands for a request
	}

	ids := stream.Map(2, stream.FromSeq(strings.FieldsSeq("7 42 9")), parse)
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

// Log the failures and go on.
func ExampleTryMap() {
	parse := func(_ context.Context, s string) (int, error) { return strconv.Atoi(s) }

	lines := stream.FromSeq(strings.SplitSeq("1\ntwo\n3", "\n"))
	sum := 0
	for r, err := range stream.TryMap(4, lines, parse).All(context.Background()) {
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

// The count of results is the place to resume. The rows that were in the window,
// here up to 4, may run twice, so that must be harmless.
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

// To resume without paying twice, save each answer as soon as it comes, and look
// there first. Only a crash then repeats paid calls, and at most limit of them.
func ExampleMap_resumePaidCalls() {
	var paid atomic.Int64
	outage, lastBegan := true, make(chan struct{})
	translate := func(ctx context.Context, word string) (string, error) { // stands for a paid API
		if outage && word == "b" {
			<-lastBegan // it fails slowly, while the later words run
			return "", errors.New("unavailable")
		}
		if paid.Add(1) == 3 {
			close(lastBegan)
		}
		return strings.ToUpper(word), ctx.Err()
	}

	var saved sync.Map // stands for a table that outlives the process
	translateOnce := func(ctx context.Context, word string) (string, error) {
		if answer, ok := saved.Load(word); ok {
			return answer.(string), nil
		}
		// A call that is cut off may be billed too, so let it finish.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		answer, err := translate(ctx, word)
		if err == nil {
			saved.Store(word, answer)
		}
		return answer, err
	}

	words, answers := []string{"a", "b", "c", "d"}, []string{}
	for range 2 {
		rest := stream.FromSeq(slices.Values(words[len(answers):]))
		for answer, err := range stream.Map(4, rest, translateOnce).All(context.Background()) {
			if err != nil {
				fmt.Println(err)
				break
			}
			answers = append(answers, answer)
		}
		fmt.Println(answers, "paid for", paid.Load())
		outage = false
	}
	// Output:
	// item 1: unavailable
	// [A] paid for 3
	// [A B C D] paid for 4
}

// A burst of 20 edits to one document would fill the default window of 16, and
// leave the second slot idle. A larger window reaches the edit behind the burst.
func ExampleWithWindow() {
	edits := append(slices.Repeat([]string{"report"}, 20), "memo")
	memoSaved := make(chan struct{})
	save := func(_ context.Context, doc string) (string, error) {
		if doc == "memo" {
			fmt.Println("the memo did not wait for the report")
			close(memoSaved)
		}
		<-memoSaved // the report is slow
		return doc, nil
	}

	document := func(doc string) string { return doc }
	saved := stream.MapByKey(2, stream.FromSeq(slices.Values(edits)), document, save, stream.WithWindow(100))
	count := 0
	err := saved(context.Background(), func(string) bool { count++; return true })
	fmt.Println(count, "saved, error:", err)
	// Output:
	// the memo did not wait for the report
	// 21 saved, error: <nil>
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

func ExampleTryMapByKey() {
	events := stream.FromSeq(strings.FieldsSeq("a:1 b:two a:3"))
	account := func(event string) string { return event[:1] }
	amount := func(_ context.Context, event string) (int, error) { return strconv.Atoi(event[2:]) }
	for r := range stream.TryMapByKey(2, events, account, amount).All(context.Background()) {
		fmt.Println(r.Item, r.Err)
	}
	// Output:
	// a:1 <nil>
	// b:two strconv.Atoi: parsing "two": invalid syntax
	// a:3 <nil>
}
