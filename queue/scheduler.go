package queue

import (
	"container/list"
	"context"
	"sync"

	"github.com/batch/batch"
)

// A scheduler hands out the slots of a queue.
type scheduler struct {
	// mu guards the rest, and every entry. Whenever it is unlocked, the line is
	// empty or no slot is free, so a newcomer who finds one jumps no line.
	mu       sync.Mutex
	limit    int
	running  int // slots that are taken
	pauses   int // not yet resumed
	line     line
	arrivals uint64
	watches  map[<-chan struct{}]*watch
	idle     chan struct{} // made by Wait; closed and forgotten once the queue is idle

	dropped, panics int
	firstPanic      *batch.PanicError
}

// An entry is a task, or a caller of Do who has to wait.
type entry struct {
	index int // in the line, or notInLine

	// For a caller of Do, signal is closed when it has a slot. For a task it is
	// closed at the end, and nil until then unless somebody has asked for it.
	signal chan struct{}

	// Tasks only. At the end, ctx and call are cleared and err is set.
	ctx     context.Context
	call    func() error
	watched *list.Element // its place in a watch, while in line under a ctx that can end
	err     error
}

// closed stands in for a channel that would be closed as soon as it was made.
var closed = make(chan struct{})

func init() { close(closed) }

// update makes a change under the lock, and starts whatever that allows.
func (s *scheduler) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.advance(false)
}

// acquire takes a slot, unless ctx ends first.
func (s *scheduler) acquire(ctx context.Context, priority int, now bool) bool {
	if ctx.Err() != nil {
		s.update(func() { s.dropped++ })
		return false
	}
	s.mu.Lock()
	if now || s.free() {
		s.running++
		s.mu.Unlock()
		return true
	}
	e := &entry{signal: make(chan struct{})}
	s.enqueue(e, priority)
	s.mu.Unlock()

	select {
	case <-e.signal:
	case <-ctx.Done():
	}
	// If the slot and the cancellation come together, the cancellation wins and
	// the slot is passed on: nothing should start under a dead context.
	if ctx.Err() != nil {
		s.update(func() { s.drop(e) })
		return false
	}
	return true
}

// whenIdle returns a channel that is closed once nothing runs or waits.
func (s *scheduler) whenIdle() (idle <-chan struct{}) {
	s.update(func() {
		if s.idle == nil {
			s.idle = make(chan struct{})
		}
		idle = s.idle
	})
	return idle
}

// The methods below need s.mu held.

func (s *scheduler) free() bool { return s.running < s.limit && s.pauses == 0 }

func (s *scheduler) enqueue(e *entry, priority int) {
	s.arrivals++
	s.line.push(place{priority, s.arrivals, e})
}

func (s *scheduler) dequeue(e *entry) {
	s.line.remove(e)
	s.unwatch(e)
}

// drop takes from e its place in the line or, if it has just got one, its slot.
func (s *scheduler) drop(e *entry) {
	s.dropped++
	if e.index == notInLine {
		s.running--
	} else {
		s.dequeue(e)
	}
}

// dropTask ends task e, which is in line and whose context is done.
func (s *scheduler) dropTask(e *entry) {
	s.drop(e)
	e.settle(dropped(e.ctx))
}

// advance gives the free slots to the head of the line, and tells Wait if the
// queue is idle. A caller that is a worker gets one task back to run itself,
// which saves starting a goroutine.
func (s *scheduler) advance(isWorker bool) (next *entry) {
	for s.free() && len(s.line) > 0 {
		e := s.line[0].entry
		s.dequeue(e)
		s.running++
		switch {
		case e.call == nil:
			close(e.signal)
		case isWorker && next == nil:
			next = e
		default:
			go s.work(e)
		}
	}
	if s.idle != nil && s.running == 0 && len(s.line) == 0 {
		close(s.idle)
		s.idle = nil
	}
	return next
}
