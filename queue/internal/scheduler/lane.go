package scheduler

import (
	"container/list"
	"math"
	"time"
)

// A lane is a limit and the calls under it. The queue has one, and so does each
// key that is in use. They form a tree, and a call counts in its own lane and in
// every lane above that.
//
// The scheduler's lock guards all but parent and key, which never change.
type lane struct {
	limit    int       // as given; with an adaptive limit, the ceiling
	running  slotCount // the slots of the calls that have started
	taken    slotCount // those, and the slots that the backoffs of its own calls keep
	waiting  int       // calls in a line or a backoff
	pauses   int32     // those not yet resumed
	gaps     int32     // those that are open
	line     line      // its own calls, and the keys below that could start one
	adaptive *learner  // nil unless the lane finds its own limit
	firstKey *lane     // of the keys below, which are linked by prevKey and nextKey

	// The lane only holds these for the scheduler.
	idle   chan struct{} // made for Wait; closed and forgotten once the lane is idle
	gapEnd time.Duration // of the last gap to close, as the function now counts time
	named  *list.List    // its own calls that have a name, oldest first; may be nil

	// These are for keys. The parent and key of the queue's own lane are nil.
	parent           *lane
	key              Key
	prevKey, nextKey *lane
	ticket           ticket             // in the line of parent
	places           table[int, uint64] // that it had at other priorities
}

// hasRoom says whether the limits, pauses and gaps let a call of that weight start.
func (l *lane) hasRoom(weight int) bool {
	return l.pauses == 0 && l.gaps == 0 && l.taken.admits(weight, l.limit) &&
		(l.adaptive == nil || l.running.admits(weight, l.adaptive.slots))
}

// limitInForce returns the limit that was learnt, or else the one that was given.
func (l *lane) limitInForce() int {
	if l.adaptive != nil {
		return l.adaptive.slots
	}
	return l.limit
}

// next returns the ticket at the head of the line if l has room for its call, or
// else nil. It never looks further back, so that a heavy call cannot starve.
func (l *lane) next() *ticket {
	if head := l.line.head(); head != nil && l.hasRoom(head.weight) {
		return head
	}
	return nil
}

// admits says whether a new call could start at once, as far as l goes.
func (l *lane) admits(priority, weight int) bool {
	if !l.hasRoom(weight) {
		return false
	}
	head := l.line.head()
	return head == nil || head.priority < priority
}

// take counts the slots of a call that starts, and giveBack undoes that.
func (l *lane) take(weight int) {
	l.running.add(weight)
	l.taken.add(weight)
}

func (l *lane) giveBack(weight int) {
	l.running.subtract(weight)
	l.taken.subtract(weight)
}

func (l *lane) isIdle() bool { return l.waiting == 0 && l.running.value() == 0 }

// addWaiting counts n more waiting calls in l and the lanes above.
func (l *lane) addWaiting(n int) {
	for ; l != nil; l = l.parent {
		l.waiting += n
	}
}

// maxForcedWeight is the most that a call may weigh if it starts without room. The others
// add up to the largest int at most, so it takes millions of these to overflow a count.
const maxForcedWeight = min(1<<40, math.MaxInt)

// A slotCount is a sum of weights.
type slotCount uint64

func (c *slotCount) add(n int)      { *c += slotCount(n) }
func (c *slotCount) subtract(n int) { *c -= slotCount(n) }

// value returns the count, or the largest int if the count is larger.
func (c *slotCount) value() int { return int(min(*c, math.MaxInt)) }

// admits says whether weight more fits under limit. A call that is heavier than
// the limit runs alone.
func (c *slotCount) admits(weight, limit int) bool {
	n := c.value()
	return weight <= limit-n || n == 0
}
