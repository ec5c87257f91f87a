package scheduler

import (
	"math"
	"time"
)

var epoch = time.Now()

// now returns the time in a third of the memory of a time.Time.
func now() time.Duration { return time.Since(epoch) }

// openGap keeps calls of l from starting until the gap is closed, which should be
// after d. It needs the scheduler's lock held.
func openGap(l *lane, d time.Duration) {
	start := now()
	end := start + min(d, math.MaxInt64-max(start, 0))
	if l.gaps++; l.gaps == 1 || end > l.gapEnd {
		l.gapEnd = end
	}
}

func (s *Scheduler) closeGapAfter(l *lane, d time.Duration) {
	time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.advanceAndUnlock()
		l.gaps--
		s.refresh(l)
	})
}

// startGapTimers times the gaps that c opened when it got its slots. That is done just
// before it runs, so that a delay in between does not bring two calls closer together.
func (s *Scheduler) startGapTimers(c *Call) {
	for level, l := c.settings, c.lane; l != nil; level, l = level.Parent, l.parent {
		if level.Spacing > 0 {
			s.closeGapAfter(l, level.Spacing)
		}
	}
}
