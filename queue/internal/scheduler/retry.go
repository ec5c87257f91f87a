package scheduler

import "time"

// attemptNumber counts from 1. In a backoff, it is that of the attempt to come.
func (c *Call) attemptNumber() int {
	if c.history == nil {
		return 1
	}
	return c.history.failures + 1
}

// beginBackoff makes c wait after the failed attempt a. It needs s.mu held.
//
// c keeps its place under the limit of its own lane. Otherwise later calls of a key
// would pass it, and a host that is down would be sent the whole backlog.
func (s *Scheduler) beginBackoff(c *Call, a attempt) {
	if c.history == nil {
		c.history = new(history)
	}
	h := c.history
	h.failures++
	h.lastErr, h.backoff = a.err, time.AfterFunc(a.backoff, func() { s.retry(c) })
	c.state = inBackoff
	c.lane.taken.add(c.ticket.weight)
	s.beginWaiting(c)
	s.refresh(c.lane)
}

// endBackoff gives up the place that c kept. It needs s.mu held.
func (s *Scheduler) endBackoff(c *Call) {
	c.history.backoff.Stop()
	c.lane.taken.subtract(c.ticket.weight)
}

// retry is called when the backoff of c is over.
func (s *Scheduler) retry(c *Call) {
	s.mu.Lock()
	defer s.advanceAndUnlock()
	if c.state != inBackoff {
		return // it was dropped just as the timer fired
	}
	s.endBackoff(c)
	if c.skipLine {
		s.stopWaiting(c)
		s.start(c)
		s.launch(c)
	} else {
		s.enqueue(c)
	}
}
