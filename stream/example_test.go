package stream_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/stream"
)

// Two stages, each with a limit of its own. As in a plain loop, the results before a
// failure are delivered, and its error comes last.
func ExampleMap() {
	parse := func(_ context.Context, s string) (int, error) { return strconv.Atoi(s) }
	lookUp := func(_ context.Context, id int) (string, error) {
		return fmt.Sprintf("user-%03d", id), nil // stands for a request
	}

	ids := stream.Map(2, stream.FromSeq(strings.FieldsSeq("7 42 nine 10")), parse)
	users := stream.Map(8, ids, batch.Wrap(lookUp, batch.WithTimeout(time.Minute)))
	for user, err := range users.All(context.Background()) {
		if err != nil {
			fmt.Println(err)
			break
		}
		fmt.Println(user)
	}
	// Output:
	// user-007
	// user-042
	// item 2: strconv.Atoi: parsing "nine": invalid syntax
}

// To resume without paying twice, save each answer as soon as it comes, and look
// there first. Only a crash, or a call that fails, is then paid for again.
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
	translateOnce := batch.Wrap(func(ctx context.Context, word string) (string, error) {
		if answer, ok := saved.Load(word); ok {
			return answer.(string), nil
		}
		answer, err := translate(ctx, word)
		if err == nil {
			saved.Store(word, answer)
		}
		return answer, err
	}, batch.WithGrace(time.Minute)) // a call that is cut off may be billed too, so let it finish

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

// Skip the bad lines and go on. A panic is a bug and not a bad line, so it ends the loop.
func ExampleTryMap() {
	parse := func(_ context.Context, line string) (int, error) {
		return strconv.Atoi(strings.TrimSpace(line)) // drops \r\n as well as \n
	}

	sum := 0
	input := stream.FromSeq(strings.Lines("1\r\ntwo\r\n3\r\n"))
	for r, err := range stream.TryMap(4, input, parse).All(context.Background()) {
		var bug *batch.PanicError
		switch {
		case err != nil, errors.As(r.Err, &bug):
			fmt.Println("cannot go on:", r.Err) // r.Err holds err too
			return
		case r.Err != nil:
			fmt.Printf("skipping line %d, %q\n", r.Index+1, r.Item)
		default:
			sum += r.Value
		}
	}
	fmt.Println("sum:", sum)
	// Output:
	// skipping line 2, "two\r\n"
	// sum: 4
}

// The events of one order are sent one after another, and different orders side by side.
// When "paid" fails, "shipped" is not sent. Later events of other orders may have been,
// so a restart can repeat them: the log consumer shows how to make that harmless.
func ExampleMapByKey() {
	type update struct{ order, status string }
	updates := []update{{"A", "ordered"}, {"B", "ordered"}, {"B", "paid"}, {"A", "paid"}, {"A", "shipped"}}
	sent := map[string]*[]string{"A": {}, "B": {}}
	send := func(_ context.Context, u update) (update, error) {
		if u == (update{"A", "paid"}) {
			return u, errors.New("503")
		}
		*sent[u.order] = append(*sent[u.order], u.status) // no lock: one call at a time has an order
		return u, nil
	}

	order := func(u update) string { return u.order }
	for _, err := range stream.MapByKey(8, stream.FromSeq(slices.Values(updates)), order, send).All(context.Background()) {
		if err != nil {
			fmt.Println(err)
		}
	}
	fmt.Println("A:", *sent["A"], "B:", *sent["B"])
	// Output:
	// item 3: 503
	// A: [ordered] B: [ordered paid]
}

// Ask all the mirrors, and take the first good answer. A dead mirror is often the
// quickest, so this needs TryMap: under Map, its error would end the stream.
func ExampleUnordered() {
	refused := make(chan struct{})
	ask := func(ctx context.Context, mirror string) (string, error) { // stands for a request
		switch mirror {
		case "dead":
			return "", errors.New("connection refused")
		case "near":
			<-refused
			return "v1.4.2", nil
		}
		<-ctx.Done()
		return "", ctx.Err()
	}

	mirrors := []string{"dead", "far", "near"}
	answers := stream.TryMap(len(mirrors), stream.FromSeq(slices.Values(mirrors)),
		batch.Wrap(ask, batch.WithTimeout(time.Minute)), stream.Unordered())
	for r := range answers.All(context.Background()) {
		if r.Err == nil {
			fmt.Println(r.Item, "has", r.Value)
			return // to leave the loop cancels the others
		}
		fmt.Println(r.Item, "failed:", r.Err)
		if r.Item == "dead" {
			close(refused) // only so that the dead mirror is first in this example
		}
	}
	fmt.Println("no mirror answered")
	// Output:
	// dead failed: connection refused
	// near has v1.4.2
}

// Files are opened ahead of the loop, which closes each one that it gets. OnDrop closes those
// that it never gets: here after a break, and likewise after a failure or a cancellation.
func ExampleOnDrop() {
	var stillOpen atomic.Int64
	open := func(_ context.Context, name string) (io.Reader, error) { // stands for os.Open
		stillOpen.Add(1)
		return strings.NewReader("the text of " + name), nil
	}
	closeFile := func(io.Reader) { stillOpen.Add(-1) }

	names := stream.FromSeq(strings.FieldsSeq("a.txt b.txt c.txt d.txt"))
	files := stream.Map(4, names, open, stream.OnDrop(func(r stream.Result[string, io.Reader]) {
		if r.Err == nil {
			closeFile(r.Value)
		}
	}))
	for file, err := range files.All(context.Background()) {
		if err != nil {
			fmt.Println(err)
			break
		}
		text, err := io.ReadAll(file)
		closeFile(file)
		if err != nil || strings.HasSuffix(string(text), "b.txt") {
			fmt.Println(string(text), err)
			break
		}
	}
	fmt.Println("still open:", stillOpen.Load())
	// Output:
	// the text of b.txt <nil>
	// still open: 0
}

// A pool of workers that stops at the first failure, and loses no job of its channel. It
// takes a job only when it can start it.
func ExampleForEach() {
	jobs := make(chan string, 4)
	for _, job := range []string{"huge", "corrupt", "small", "last"} {
		jobs <- job
	}
	encode := func(ctx context.Context, job string) error {
		if job == "corrupt" {
			return errors.New("bad header")
		}
		<-ctx.Done() // stands for long work, which the failure cancels
		return ctx.Err()
	}

	err := stream.ForEach(context.Background(), 2, stream.FromChan(jobs), func(ctx context.Context, job string) error {
		finished := false
		defer func() { // also after a panic
			if !finished {
				fmt.Println("to do again:", job) // stands for handing it back to a broker
			}
		}()
		err := encode(ctx, job)
		finished = err == nil
		return err
	})
	fmt.Println(err)
	fmt.Println(len(jobs), "still in the channel")
	// Output:
	// to do again: corrupt
	// to do again: huge
	// item 1: bad header
	// 2 still in the channel
}

// Workers that go on after a failure, and lose no job of their channel at shutdown. Each
// job that TryMap has taken comes to the loop, and the others stay in the channel.
func ExampleSource_Until() {
	shutdown, beginShutdown := context.WithCancel(context.Background()) // or signal.NotifyContext
	jobs := make(chan string)
	go func() {
		for _, job := range []string{"cat.png", "corrupt", "dog.png"} {
			jobs <- job
		}
		beginShutdown()
	}()
	shrink := func(ctx context.Context, job string) (string, error) {
		<-shutdown.Done() // still at work when the shutdown begins
		if job == "corrupt" {
			return "", errors.New("bad header")
		}
		return "small-" + job, ctx.Err()
	}

	results := stream.TryMap(2, stream.FromChan(jobs), shrink).Until(shutdown)
	for r, err := range results.All(context.Background()) { // not shutdown, which would drop the jobs in hand
		switch {
		case err != nil:
			fmt.Println("cut short:", err)
		case r.Err != nil:
			fmt.Println(r.Item, "failed:", r.Err)
		default:
			fmt.Println("made", r.Value)
		}
	}
	// Output:
	// made small-cat.png
	// corrupt failed: bad header
	// made small-dog.png
}

// Bulk writes of three clicks, or of what has come within an hour. At shutdown the last
// group is written, though it is neither full nor due.
func ExampleChunk() {
	shutdown, beginShutdown := context.WithCancel(context.Background()) // or signal.NotifyContext
	clicks := make(chan int)
	go func() {
		for id := range 5 {
			clicks <- id
		}
		beginShutdown()
	}()

	for group, err := range stream.Chunk(stream.FromChan(clicks), 3, time.Hour).Until(shutdown).All(context.Background()) {
		if err != nil {
			fmt.Println("cut short:", err)
			break
		}
		fmt.Println("writing", group)
	}
	// Output:
	// writing [0 1 2]
	// writing [3 4]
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
