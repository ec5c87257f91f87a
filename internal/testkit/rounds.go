package testkit

import (
	"runtime"
	"sync/atomic"
)

// RoundsToFill returns how many rounds of Go's scheduler pass, on one processor,
// until run has n calls of call in progress. It takes the best of a few tries,
// because the runtime may preempt a goroutine and let rounds pass without it.
func RoundsToFill(n int, run func(call func())) int {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	return min(roundsToFill(n, run), roundsToFill(n, run), roundsToFill(n, run))
}

func roundsToFill(n int, run func(call func())) int {
	var rounds, calls atomic.Int64
	full, stopped := make(chan struct{}), make(chan struct{})
	// The goroutine that was started last runs next, ahead of all others. Starting
	// an empty one sends the one before it to the back of the line.
	var count func()
	count = func() {
		if calls.Load() >= int64(n) {
			close(stopped)
			return
		}
		if calls.Load() > 0 {
			rounds.Add(1)
		}
		go count()
		go func() {}()
	}
	go count()
	run(func() {
		go func() {}()
		if calls.Add(1) == int64(n) {
			close(full)
		}
		<-full
	})
	<-stopped
	return int(rounds.Load())
}
