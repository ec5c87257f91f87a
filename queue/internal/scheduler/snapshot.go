package scheduler

import (
	"container/list"
	"time"
)

// A Level is a copy of the state of a queue or key.
type Level struct {
	Key                                        any // "" for the queue itself
	Limit, Ceiling, Running, Waiting, Reserved int
	Pauses                                     int
	Gap                                        time.Duration
	Calls                                      []NamedCall // oldest first
	Keys                                       []Level
}

// A NamedCall is a copy of the state of a call that has a name.
type NamedCall struct {
	Name    string
	Running bool
	Attempt int
	For     time.Duration
}

// Snapshot copies the state of the queue or key, and of all below it.
func (s *Scheduler) Snapshot(key Key) (snapshot Level) {
	s.update(key, func(l *lane) { snapshot = copyLane(l, now()) })
	return snapshot
}

func copyLane(l *lane, now time.Duration) Level {
	level := Level{
		Key: "", Limit: l.limitInForce(), Ceiling: l.limit, Running: l.running.value(), Waiting: l.waiting,
		Reserved: l.taken.value() - l.running.value(), Pauses: int(l.pauses),
	}
	if l.key != nil {
		level.Key = l.key.value()
	}
	if l.gaps > 0 {
		level.Gap = max(l.gapEnd-now, 1) // its timer may be late
	}
	if l.named != nil {
		level.Calls = make([]NamedCall, 0, l.named.Len())
		for e := l.named.Front(); e != nil; e = e.Next() {
			c := e.Value.(*Call)
			level.Calls = append(level.Calls, NamedCall{c.settings.Name, c.state == started, c.attemptNumber(), now - c.history.since})
		}
	}
	// To count first is quicker than to let the slice grow, and the lock is held.
	keys := 0
	for key := l.firstKey; key != nil; key = key.nextKey {
		keys++
	}
	level.Keys = make([]Level, 0, keys)
	for key := l.firstKey; key != nil; key = key.nextKey {
		level.Keys = append(level.Keys, copyLane(key, now))
	}
	return level
}

// listByName adds c to the named calls of its lane. It needs the scheduler's lock held.
func listByName(c *Call) {
	if c.lane.named == nil {
		c.lane.named = list.New()
	}
	c.history = &history{listed: c.lane.named.PushBack(c)}
}
