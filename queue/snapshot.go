package queue

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/batch/batch/queue/internal/scheduler"
)

// A Snapshot is the state of a queue or key, and of all below it, at one moment.
// It is plain data, fit for [encoding/json] and [expvar.Func].
//
// Only Running and Waiting include the calls of the keys below.
type Snapshot struct {
	Key                     string        // as fmt.Sprint gives it; empty for the queue itself
	Limit, Running, Waiting int           // as in Stats
	Reserved                int           // slots that backoffs keep
	Pauses                  int           // calls of Pause that are not yet resumed
	Gap                     time.Duration // what is left of an open gap
	Calls                   []Call        // the named calls of this level, oldest first
	Keys                    []Snapshot    // the keys in use, sorted by Key

	ceiling int // of an adaptive limit that is below it; otherwise 0
}

// A Call is the state of a call that was made through [Queue.WithName].
type Call struct {
	_       struct{}
	Name    string
	Running bool
	Attempt int           // from 1; in a backoff, the one to come
	For     time.Duration // since it began to run, or to wait
}

// Snapshot answers "why is nothing moving?" for the queue or key: it shows pauses,
// the gaps of [Queue.WithSpacing], backoffs, limits that have fallen, and the calls that have a name.
//
// No call starts or ends while the state is copied, so poll a large queue with [Queue.Stats].
//
// Give a key that is a pointer a String method, or else all that it points to is read and shown.
func (q *Queue) Snapshot() Snapshot { return newSnapshot(q.checked().s.Snapshot(q.settings.Key)) }

// newSnapshot runs without the lock, so the String method of a key may use the queue.
func newSnapshot(l scheduler.Level) Snapshot {
	s := Snapshot{
		Key: fmt.Sprint(l.Key), Limit: l.Limit, Running: l.Running, Waiting: l.Waiting,
		Reserved: l.Reserved, Pauses: l.Pauses, Gap: l.Gap,
	}
	if l.Limit < l.Ceiling {
		s.ceiling = l.Ceiling
	}
	for _, c := range l.Calls {
		s.Calls = append(s.Calls, Call{Name: c.Name, Running: c.Running, Attempt: c.Attempt, For: c.For})
	}
	s.Keys = slices.Grow(s.Keys, len(l.Keys))
	for _, key := range l.Keys {
		s.Keys = append(s.Keys, newSnapshot(key))
	}
	// Keys of two families can print alike.
	slices.SortFunc(s.Keys, func(a, b Snapshot) int { return cmp.Or(cmp.Compare(a.Key, b.Key), a.Limit-b.Limit) })
	return s
}

// String returns an indented line for each key and each call. Keys and names are quoted.
func (s Snapshot) String() string {
	var b strings.Builder
	if s.Key == "" {
		b.WriteString("queue")
	} else {
		fmt.Fprintf(&b, "key %q", s.Key)
	}
	s.describe(&b, "\n  ")
	return b.String()
}

// describe writes the rest of the line of s, and then those below it, each after newline.
// The quotes keep a key or a name from forging a line or steering a terminal.
func (s Snapshot) describe(b *strings.Builder, newline string) {
	fmt.Fprintf(b, ": limit %d", s.Limit)
	for _, count := range []struct {
		n      int
		format string
	}{
		{s.ceiling, " (ceiling %d)"},
		{s.Running, ", running %d"},
		{s.Waiting, ", waiting %d"},
		{s.Reserved, ", kept by backoffs %d"},
		{s.Pauses, ", pauses %d"},
	} {
		if count.n != 0 {
			fmt.Fprintf(b, count.format, count.n)
		}
	}
	if s.Gap != 0 {
		fmt.Fprintf(b, ", gap %v", round(s.Gap))
	}

	for _, c := range s.Calls {
		state := "waiting"
		if c.Running {
			state = "running"
		}
		fmt.Fprintf(b, "%scall %q: %s", newline, c.Name, state)
		if c.For != 0 {
			fmt.Fprintf(b, " for %v", round(c.For))
		}
		if c.Attempt > 1 {
			fmt.Fprintf(b, ", attempt %d", c.Attempt)
		}
	}
	for _, key := range s.Keys {
		fmt.Fprintf(b, "%skey %q", newline, key.Key)
		key.describe(b, newline+"  ")
	}
}

// round leaves out the digits that nobody reads.
func round(d time.Duration) time.Duration {
	switch {
	case d >= time.Minute:
		return d.Round(time.Second)
	case d >= time.Millisecond:
		return d.Round(time.Millisecond)
	}
	return d
}
