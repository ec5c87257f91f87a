package queue

import "slices"

const notInLine = -1

// A line is a binary heap, with the next entry to start on top. It keeps the
// index of each entry current.
//
// It is not a container/heap because the lock is held meanwhile, and the time
// goes into reaching entries that other cores have touched. So the keys are in
// the slice, and an entry is written to only when it moves.
type line []place

type place struct {
	priority int
	arrival  uint64
	entry    *entry
}

func (p place) before(q place) bool {
	return p.priority > q.priority || p.priority == q.priority && p.arrival < q.arrival
}

func (l *line) push(p place) {
	*l = append(*l, p)
	l.fill(len(*l)-1, p)
}

func (l *line) remove(e *entry) {
	n := len(*l) - 1
	last := (*l)[n]
	(*l)[n] = place{}
	*l = (*l)[:n]
	if e.index < n {
		l.fill(e.index, last)
	}
	e.index = notInLine
	// A queue may live as long as the process; the room for one burst need not.
	if cap(*l) > 1024 && n < cap(*l)/8 {
		*l = slices.Clone(*l)
	}
}

func (l line) setPriority(e *entry, priority int) {
	l.fill(e.index, place{priority, l[e.index].arrival, e})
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
	p.entry.index = i
}
