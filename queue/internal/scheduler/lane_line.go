package scheduler

import (
	"container/heap"
	"slices"
)

// A ticket stands in a line for a waiting call, or for a key.
type ticket struct {
	call     *Call // the call itself, or the one that the key would start next; lanes only hold it
	weight   int   // of that call
	priority int
	arrival  uint64

	index      int     // notInLine, inList, or 1 + where it is in the heap
	prev, next *ticket // in the list
}

const notInLine, inList = 0, -1

func (t *ticket) inLine() bool { return t.index != notInLine }

func (t *ticket) before(u *ticket) bool {
	return t.priority > u.priority || t.priority == u.priority && t.arrival < u.arrival
}

// A line holds tickets in the order in which they are to be served.
//
// Most arrive in that order, and go in a list. Only those that overtake the end of
// the list go in a heap. A heap alone would do, but each removal from it writes to
// tickets that other cores have touched, and the lock is held meanwhile.
type line struct {
	first, last *ticket
	heap        *ticketHeap // nil until it is needed, which keeps a key small
}

// head returns the ticket to be served next, or nil if the line is empty.
func (l *line) head() *ticket {
	if h := l.heap; h != nil && h.Len() > 0 && (l.first == nil || (*h)[0].before(l.first)) {
		return (*h)[0]
	}
	return l.first
}

// put adds t to the line, or moves it.
func (l *line) put(t *ticket, priority int, arrival uint64) {
	l.remove(t)
	t.priority, t.arrival = priority, arrival
	switch {
	case l.last == nil:
		t.index, l.first, l.last = inList, t, t
	case l.last.before(t):
		t.index, t.prev, l.last.next, l.last = inList, l.last, t, t
	default:
		if l.heap == nil {
			l.heap = new(ticketHeap)
		}
		heap.Push(l.heap, t)
	}
}

// remove does nothing to a ticket that is not in line.
func (l *line) remove(t *ticket) {
	if t.index > 0 {
		heap.Remove(l.heap, t.index-1)
	} else if t.index == inList {
		if t.prev == nil {
			l.first = t.next
		} else {
			t.prev.next = t.next
		}
		if t.next == nil {
			l.last = t.prev
		} else {
			t.next.prev = t.prev
		}
	}
	t.index, t.prev, t.next = notInLine, nil, nil
}

type ticketHeap []*ticket

func (h ticketHeap) Len() int           { return len(h) }
func (h ticketHeap) Less(i, j int) bool { return h[i].before(h[j]) }

func (h ticketHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i+1, j+1
}

func (h *ticketHeap) Push(t any) {
	*h = append(*h, t.(*ticket))
	t.(*ticket).index = len(*h)
}

func (h *ticketHeap) Pop() any {
	t := (*h)[len(*h)-1]
	*h = dropLast(*h)
	return t
}

// dropLast shortens s by one, and gives back its memory as it empties. A queue may
// live as long as the process; the room for one burst need not.
func dropLast[T any](s []T) []T {
	s = slices.Delete(s, len(s)-1, len(s))
	if cap(s) > 1024 && len(s) < cap(s)/8 {
		return slices.Clone(s)
	}
	return s
}
