package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/batch/batch"
)

// trialVariable tells a child process which trial to run, as "rival/way to fail".
// Every trial has a process of its own, since some end in a crash.
const trialVariable = "BATCH_BENCH_TRIAL"

var allMappers = slices.Concat(mappers, otherMappers)

func printBehaviour() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	printHeader("Behaviour", "Library", "Calls made", "Good results kept", "Calls that end after the return", "A panic", "A `Goexit`")
	for _, r := range allMappers {
		row := []string{r.name}
		for _, way := range []string{"error", "panic", "Goexit"} {
			cmd := exec.Command(self)
			cmd.Env = append(os.Environ(), trialVariable+"="+r.name+"/"+way)
			out, err := cmd.CombinedOutput()
			switch {
			case err == nil:
				row = append(row, string(out))
			case strings.HasPrefix(string(out), "panic: "+way):
				row = append(row, "crashes the process")
			default:
				return fmt.Errorf("%s, %s: %w: %s", r.name, way, err, out)
			}
		}
		printRow(row...)
	}
	return nil
}

// runTrial gives a rival 1,000 items at limit 4, and returns cells for the table.
// The first item fails once all four slots are busy. The other three succeed
// 50 ms later, and any further one gives up if its context is done.
func runTrial(trial string) string {
	name, way, _ := strings.Cut(trial, "/")
	r := allMappers[slices.IndexFunc(allMappers, func(r rival) bool { return r.name == name })]

	const limit = 4
	var calls, ended, succeeded atomic.Int64
	fn := func(ctx context.Context, item int) (int, error) {
		calls.Add(1)
		defer ended.Add(1)
		switch {
		case item == 0:
			for calls.Load() < limit {
				runtime.Gosched()
			}
			return 0, fail(way)
		case item < limit:
			time.Sleep(50 * time.Millisecond)
		case ctx.Err() != nil:
			return 0, ctx.Err()
		}
		succeeded.Add(1)
		return item, nil
	}

	var results []int
	var endedAtReturn int64
	verdict := make(chan string)
	go func() {
		says := "ends the caller's goroutine"
		defer func() {
			if recover() != nil {
				says = "panics in the caller"
			}
			verdict <- says
		}()
		var err error
		results, err = r.run(context.Background(), limit, batch.Range(1000), fn)
		endedAtReturn = ended.Load()
		if says = "an error"; err == nil {
			says = "passes for success"
		}
	}()

	select {
	case says := <-verdict:
		if way != "error" {
			return says
		}
	case <-time.After(2 * time.Second):
		return "hangs"
	}
	time.Sleep(200 * time.Millisecond) // for any work that goes on
	kept := len(slices.DeleteFunc(slices.Clone(results), func(result int) bool { return result == 0 }))
	return fmt.Sprintf("%d | %d of %d | %d", calls.Load(), kept, succeeded.Load(), ended.Load()-endedAtReturn)
}

func fail(way string) error {
	switch way {
	case "panic":
		panic(way)
	case "Goexit":
		runtime.Goexit()
	}
	return errors.New(way)
}
