package queue

import "slices"

const notInLine = -1

// A line is a [container/heap] of entries, with the next to start on top.
// It keeps the index of each entry current.
type line []*entry

func (l line) Len() int { return len(l) }

func (l line) Less(i, j int) bool {
	if l[i].priority != l[j].priority {
		return l[i].priority > l[j].priority
	}
	return l[i].arrival < l[j].arrival
}

func (l line) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].index, l[j].index = i, j
}

func (l *line) Push(x any) {
	e := x.(*entry)
	e.index = len(*l)
	*l = append(*l, e)
}

func (l *line) Pop() any {
	last := len(*l) - 1
	e := (*l)[last]
	e.index = notInLine
	(*l)[last] = nil
	*l = (*l)[:last]
	// A queue may live as long as the process; the room for one burst need not.
	if cap(*l) > 1024 && last < cap(*l)/8 {
		*l = slices.Clone(*l)
	}
	return e
}
