package scheduler

// noPlace is the arrival of a key that is to go to the back.
const noPlace = 0

// join puts the ticket of a call in the line of l. Its arrival counts only there, or else
// the retries of a host that is down could keep all other keys from starting.
func (l *lane) join(t *ticket) { l.line.put(t, t.priority, t.arrival) }

// leave undoes join. If the call is about to start, its keys have had their turn.
func (l *lane) leave(t *ticket, starting bool) {
	l.line.remove(t)
	for ; starting && l.parent != nil; l = l.parent {
		l.parent.line.remove(&l.ticket)
		l.ticket.arrival = noPlace
	}
}

// refreshKey keeps the key of l in its parent's line while it could start a call,
// and removes it from the tree once it is unused.
//
// A key stands there at the priority of its best call. If it came back at the end each
// time, urgent calls or pauses could keep it from ever reaching the head. So it keeps
// its place at a priority until it starts a waiting call of that priority.
func (lanes *tree) refreshKey(l *lane) {
	ticket, head := &l.ticket, l.next()
	if len(l.places.entries) > 4*l.waiting { // most are left by calls that were dropped
		l.places = table[int, uint64]{}
	}
	if head == nil {
		l.parent.line.remove(ticket)
		if ticket.call = nil; l.waiting == 0 {
			ticket.arrival = noPlace
		}
		if l.isUnused() {
			l.remove()
		}
		return
	}

	if ticket.priority != head.priority {
		l.parent.line.remove(ticket)
		if ticket.arrival != noPlace {
			l.places.store(ticket.priority, ticket.arrival)
		}
		ticket.priority, ticket.arrival = head.priority, l.places.entries[head.priority]
		l.places.delete(head.priority)
	}
	if ticket.arrival == noPlace {
		ticket.arrival = lanes.nextArrival()
	}
	if ticket.call, ticket.weight = head.call, head.weight; !ticket.inLine() {
		l.parent.line.put(ticket, ticket.priority, ticket.arrival)
	}
}
