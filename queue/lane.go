package queue

import (
	"math"
	"math/bits"
)

// A lane is a limit and the calls under it. The queue has one, and so does each
// key that is in use. They form a tree, and a call counts in its own lane and in
// every lane above that.
//
// The scheduler's lock guards all but parent and key, which never change.
type lane struct {
	limit    int
	running  slotCount
	waiting  int           // calls in this line and in the lines below
	pauses   int           // those not yet resumed, and the gaps that are open
	line     line          // its own calls, and the keys below that could start one
	idle     chan struct{} // made by Wait; closed and forgotten once the lane is idle
	adaptive *adaptive     // nil unless the lane finds its own limit

	// These are for keys. The parent and key of the queue's own lane are nil.
	parent   *lane
	key      key
	ticket   ticket // in the line of parent
	joined   uint64 // the arrival with which ticket joined that line
	children int    // lanes whose parent this is
}

// hasRoom says whether the limit and the pauses let a call of that weight start.
// One that is heavier than the limit runs alone.
func (l *lane) hasRoom(weight int) bool {
	return l.pauses == 0 && (weight <= l.freeSlots() || l.running.value() == 0)
}

// freeSlots is negative while more slots are taken than the limit allows.
func (l *lane) freeSlots() int { return l.limit - l.running.value() }

// next returns the call at the head of the line if l has room for it, or else
// nil. It never looks further back, so that a heavy call cannot starve.
func (l *lane) next() *call {
	if l.hasRoom(1) {
		if head := l.line.head(); head != nil && l.hasRoom(head.call.view.weight) {
			return head.call
		}
	}
	return nil
}

// admits says whether a new call through q could start at once, as far as l goes.
func (l *lane) admits(q *Queue) bool {
	if !l.hasRoom(q.weight) {
		return false
	}
	head := l.line.head()
	return head == nil || head.priority < q.priority
}

func (l *lane) isIdle() bool { return l.waiting == 0 && l.running.value() == 0 }

// A slotCount is a sum of weights. It has 128 bits, because DoNow can start any
// number of calls of any weight.
type slotCount struct{ high, low uint64 }

func (c *slotCount) add(n int) {
	var carry uint64
	c.low, carry = bits.Add64(c.low, uint64(n), 0)
	c.high += carry
}

func (c *slotCount) subtract(n int) {
	var borrow uint64
	c.low, borrow = bits.Sub64(c.low, uint64(n), 0)
	c.high -= borrow
}

// value returns the count, or the largest int if the count is larger.
func (c *slotCount) value() int {
	if c.high > 0 {
		return math.MaxInt
	}
	return int(min(c.low, math.MaxInt))
}
