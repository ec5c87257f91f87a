package queue

import "slices"

const notInLine = -1

// A ticket stands in a line for a waiting call, or for a key.
type ticket struct {
	index int   // in the line, or notInLine
	call  *call // the call itself, or the one that the key would start next
}

// A line is a binary heap, with the next ticket to be served on top. It keeps
// the index of each ticket current.
//
// It is not a container/heap because the lock is held meanwhile, and the time
// goes into reaching tickets that other cores have touched. So what decides the
// order is in the slice, and a ticket is written to only when it moves.
type line []place

type place struct {
	priority int
	arrival  uint64
	ticket   *ticket
}

func (p place) before(q place) bool {
	return p.priority > q.priority || p.priority == q.priority && p.arrival < q.arrival
}

func (l *line) push(p place) {
	*l = append(*l, p)
	l.fill(len(*l)-1, p)
}

func (l *line) remove(t *ticket) {
	n := len(*l) - 1
	last := (*l)[n]
	(*l)[n] = place{}
	*l = (*l)[:n]
	if t.index < n {
		l.fill(t.index, last)
	}
	t.index = notInLine
	// A queue may live as long as the process; the room for one burst need not.
	if cap(*l) > 1024 && n < cap(*l)/8 {
		*l = slices.Clone(*l)
	}
}

func (l line) setPriority(t *ticket, priority int) {
	if p := l[t.index]; p.priority != priority {
		l.fill(t.index, place{priority, p.arrival, t})
	}
}

// fill moves a hole at i up or down to where p belongs, and puts p in it.
func (l line) fill(i int, p place) {
	for i > 0 && p.before(l[(i-1)/2]) {
		l.set(i, l[(i-1)/2])
		i = (i - 1) / 2
	}
	for child := 2*i + 1; child < len(l); child = 2*i + 1 {
		if child+1 < len(l) && l[child+1].before(l[child]) {
			child++
		}
		if p.before(l[child]) {
			break
		}
		l.set(i, l[child])
		i = child
	}
	l.set(i, p)
}

func (l line) set(i int, p place) {
	l[i] = p
	p.ticket.index = i
}
