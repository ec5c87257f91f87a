package queue

import (
	"context"
	"sync"
	"time"
)

// A watch drops the waiting tasks whose contexts share one Done channel, when
// that is closed. An AfterFunc for each task would be simpler, but to cancel a
// crawl would then start as many goroutines as it has tasks waiting.
//
// The scheduler's lock guards it, and it ends with its last task.
type watch struct {
	done  <-chan struct{} // is kept, because a context may give another next time
	tasks []*task
	stop  func() bool
}

// watch arranges for t to be dropped when done, the channel of its context, is
// closed. It needs s.mu held.
func (s *scheduler) watch(t *task, done <-chan struct{}) {
	if done == nil {
		return
	}
	w := s.watches.load(done)
	if w == nil {
		w = &watch{done: done}
		w.stop = afterDone(t.ctx, done, func() { s.expire(w) })
		s.watches.store(done, w)
	}
	t.watch, t.watchIndex = w, len(w.tasks)
	w.tasks = append(w.tasks, t)
}

// unwatch undoes watch, for a task that has left the line. It needs s.mu held.
func (s *scheduler) unwatch(t *task) {
	w := t.watch
	if w == nil {
		return
	}
	last := w.tasks[len(w.tasks)-1]
	w.tasks[t.watchIndex], last.watchIndex = last, t.watchIndex
	w.tasks, t.watch = dropLast(w.tasks), nil
	if len(w.tasks) == 0 {
		w.stop()
		s.watches.delete(w.done)
	}
}

// expire drops the tasks of w one by one, so that others get the lock in between.
func (s *scheduler) expire(w *watch) {
	for more := true; more; {
		s.mu.Lock()
		if more = len(w.tasks) > 0; more {
			s.dropTask(w.tasks[len(w.tasks)-1])
		}
		s.unlock()
	}
}

// afterDone is context.AfterFunc, except that it does not hand over ctx. That would
// keep the values of one task for as long as any other waits, and package context
// panics if a pooled context is reused just after it has ended.
func afterDone(ctx context.Context, done <-chan struct{}, f func()) (stop func() bool) {
	// What such a method keeps is up to the context.
	if ctx, ok := ctx.(interface{ AfterFunc(func()) func() bool }); ok {
		return ctx.AfterFunc(func() { go f() }) // f takes the lock, which may be held here
	}
	return context.AfterFunc(&doneContext{done: done, source: ctx}, f)
}

// A doneContext is a Done channel in the shape of a context, for context.AfterFunc.
//
// AfterFunc asks Value for one thing only: the standard context that owns the
// channel. If there is one, it registers there, and otherwise it starts a goroutine.
// So a doneContext asks its source once, keeps that owner, and forgets the source.
type doneContext struct {
	done   <-chan struct{}
	once   sync.Once
	source context.Context
	owner  any
}

func (c *doneContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c *doneContext) Done() <-chan struct{}       { return c.done }

func (c *doneContext) Err() error {
	select {
	case <-c.done:
		return context.Canceled
	default:
		return nil
	}
}

func (c *doneContext) Value(key any) any {
	c.once.Do(func() {
		if owner, ok := c.source.Value(key).(context.Context); ok && owner.Done() == c.done {
			c.owner = owner
		}
		c.source = nil
	})
	return c.owner
}
