package queue

import (
	"container/list"
	"context"
)

// A watch drops the tasks in line whose contexts share one Done channel, when
// that is closed. An AfterFunc for each task would be simpler, but to cancel a
// crawl would then start as many goroutines as it has tasks waiting.
//
// The scheduler's lock guards it, and it ends with its last task.
type watch struct {
	tasks list.List // of *entry
	stop  func() bool
}

// watch sees to it that task e leaves the line if its context ends.
// It needs s.mu held.
func (s *scheduler) watch(e *entry) {
	done := e.ctx.Done()
	if done == nil {
		return
	}
	w := s.watches[done]
	if w == nil {
		w = &watch{}
		w.stop = context.AfterFunc(e.ctx, func() { s.expire(w) })
		if s.watches == nil {
			s.watches = map[<-chan struct{}]*watch{}
		}
		s.watches[done] = w
	}
	e.watched = w.tasks.PushBack(e)
}

// unwatch undoes watch, for an entry that has left the line. It needs s.mu held.
func (s *scheduler) unwatch(e *entry) {
	if e.watched == nil {
		return
	}
	done := e.ctx.Done()
	w := s.watches[done]
	w.tasks.Remove(e.watched)
	e.watched = nil
	if w.tasks.Len() == 0 {
		w.stop()
		if delete(s.watches, done); len(s.watches) == 0 {
			s.watches = nil // a map never shrinks
		}
	}
}

// expire drops the tasks of w one by one, so that others get the lock in between.
func (s *scheduler) expire(w *watch) {
	for more := true; more; {
		s.update(func() {
			if more = w.tasks.Len() > 0; more {
				s.dropTask(w.tasks.Back().Value.(*entry))
			}
		})
	}
}
