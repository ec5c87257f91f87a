package queue

import (
	"context"
	"sync"

	"github.com/batch/batch"
)

// A scheduler hands out the slots of a queue and of its keys.
type scheduler struct {
	// mu guards the rest, and every lane and call. Whenever it is unlocked, no call
	// that waits could start.
	mu       sync.Mutex
	root     lane
	arrivals uint64
	watches  table[<-chan struct{}, *watch]

	dropped, panics int
	firstPanic      *batch.PanicError
}

// A call is a task, or a caller of Do who has to wait.
type call struct {
	ticket ticket // in the line of lane
	view   *Queue
	lane   *lane
	task   *task // nil for a caller of Do

	// For a caller of Do, signal is closed when it has its slots. For a task it is
	// closed at the end, and nil until then unless somebody has asked for it.
	signal chan struct{}
}

// unlock starts the calls that can start, and unlocks s.mu.
func (s *scheduler) unlock() {
	s.advance(false)
	s.mu.Unlock()
}

// update changes the lane of q under the lock, and starts whatever that allows.
func (q *Queue) update(change func(*lane)) {
	q.s.mu.Lock()
	defer q.s.unlock()
	l := q.lane()
	change(l)
	q.s.refresh(l)
}

// acquire takes the slots for a caller of Do, and returns their lane.
func (s *scheduler) acquire(ctx context.Context, q *Queue, now bool) (*lane, error) {
	if ctx.Err() != nil {
		s.mu.Lock()
		s.dropped++
		s.mu.Unlock()
		return nil, newDropError(ctx)
	}
	s.mu.Lock()
	l, started, err := s.arrive(q, now)
	if started || err != nil {
		s.unlock()
		return l, err
	}
	c := &call{view: q, lane: l, signal: make(chan struct{})}
	s.enqueue(c)
	s.unlock()

	select {
	case <-c.signal:
		// If the slot and the cancellation come together, the cancellation wins and
		// the slot is passed on: nothing should start under a dead context.
		if ctx.Err() == nil {
			return l, nil
		}
	case <-ctx.Done():
	}
	s.mu.Lock()
	s.drop(c)
	s.unlock()
	return nil, newDropError(ctx)
}

// The methods below need s.mu held. Most take a view and its lane, and climb the
// two together: the parent of a view has the settings for the parent of its lane.

// arrive finds the lane of a new call. It starts the call or refuses it, or else
// the caller must enqueue it.
func (s *scheduler) arrive(q *Queue, now bool) (_ *lane, started bool, _ error) {
	l := q.lane()
	mustWait, full := false, false
	for view, l := q, l; l != nil; view, l = view.parent, l.parent {
		if view.overloaded != nil && l.adaptive == nil {
			l.startAdapting(q.weight)
		}
		mustWait = mustWait || !l.admits(q)
		full = full || view.maxWaiting >= 0 && l.waiting >= view.maxWaiting
	}
	switch {
	case now || !mustWait:
		s.start(q, l)
		return l, true, nil
	case full:
		s.dropped++
		l.noteRefusal(q.weight)
		s.refresh(l)
		return nil, false, errRefused
	}
	return l, false, nil
}

func (s *scheduler) enqueue(c *call) {
	c.ticket.call = c
	c.lane.line.put(&c.ticket, c.view.priority, s.nextArrival())
	for l := c.lane; l != nil; l = l.parent {
		l.waiting++
	}
	s.refresh(c.lane)
}

func (s *scheduler) nextArrival() uint64 {
	s.arrivals++
	return s.arrivals
}

// dequeue takes c out of its line. The caller must start it, or refresh its lane.
func (s *scheduler) dequeue(c *call) {
	c.lane.line.remove(&c.ticket)
	for l := c.lane; l != nil; l = l.parent {
		l.waiting--
	}
	if c.task != nil {
		s.unwatch(c.task)
	}
}

// start gives a call its slots at every level.
func (s *scheduler) start(q *Queue, l *lane) {
	for view, l := q, l; l != nil; view, l = view.parent, l.parent {
		l.running.add(q.weight)
		if view.spacing > 0 {
			l.pauses++ // see startGapTimers
		}
	}
	s.refresh(l)
}

// release undoes start. If the call ran, its gaps are left to their timers.
func (s *scheduler) release(q *Queue, l *lane, ran bool) {
	for view, l := q, l; l != nil; view, l = view.parent, l.parent {
		l.running.subtract(q.weight)
		if view.spacing > 0 && !ran {
			l.pauses--
		}
	}
	s.refresh(l)
}

// drop takes from c its place in the line or, if it has just got them, its slots.
func (s *scheduler) drop(c *call) {
	s.dropped++
	if c.ticket.inLine() {
		s.dequeue(c)
		s.refresh(c.lane)
	} else {
		s.release(c.view, c.lane, false)
	}
}

// refresh must follow every change to l. It brings the lanes above up to date,
// and tells Wait of those that are idle.
func (s *scheduler) refresh(l *lane) {
	for ; l != nil; l = l.parent {
		if l.idle != nil && l.isIdle() {
			close(l.idle)
			l.idle = nil
		}
		if l.parent != nil {
			s.refreshKey(l)
		}
	}
}

// advance starts calls from the head of the line while there is room. A caller
// that is a worker gets one task back to run itself, which saves starting a goroutine.
func (s *scheduler) advance(isWorker bool) (next *task) {
	for c := s.root.next(); c != nil; c = s.root.next() {
		s.dequeue(c)
		c.lane.endTurn()
		s.start(c.view, c.lane)
		switch {
		case c.task == nil:
			close(c.signal)
		case isWorker && next == nil:
			next = c.task
		default:
			go s.work(c.task)
		}
	}
	return next
}
