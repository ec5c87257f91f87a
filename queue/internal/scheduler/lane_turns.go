package scheduler

// A turn is the place of a key in its parent's line, at one priority.
//
// A key is in that line only while it could start a call, and only at the priority
// of its best one. If it came back at the end each time, urgent calls or pauses could
// keep it from ever reaching the head. So it keeps its place at a priority until it
// starts a waiting call of that priority, or has none left.
type turn struct {
	priority int
	calls    int    // of that priority, in the lines of the key and below
	place    uint64 // an arrival, or noPlace until the key next has room for a call
}

const noPlace = 0

// turns holds the turns of a key that have calls. Most keys need only the first.
type turns struct {
	first  turn
	others *table[int, *turn] // by priority; may be nil
}

// at returns the turn for that priority, and adds it if there is none.
func (ts *turns) at(priority int) *turn {
	if ts.first.calls > 0 && ts.first.priority == priority {
		return &ts.first
	}
	if ts.others != nil {
		if t := ts.others.load(priority); t != nil {
			return t
		}
	}
	if ts.first.calls == 0 {
		ts.first = turn{priority: priority}
		return &ts.first
	}
	if ts.others == nil {
		ts.others = new(table[int, *turn])
	}
	t := &turn{priority: priority}
	ts.others.store(priority, t)
	return t
}

// join puts the ticket of a call in the line of l.
//
// The arrival of a call counts only in that line. A key that has no place at that
// priority goes to the back, even for a call that came long ago. Otherwise the retries
// of a host that is down could keep all other keys from starting.
func (lanes *tree) join(l *lane, t *ticket) {
	l.line.put(t, t.priority, t.arrival)
	for hasRoom := true; l.parent != nil; l = l.parent {
		hasRoom = hasRoom && l.hasRoom(t.weight)
		turn := l.turns.at(t.priority)
		turn.calls++
		if turn.place == noPlace && hasRoom {
			turn.place = lanes.nextArrival()
		}
	}
}

// leave undoes join. If the call is about to start, its keys have had their turn.
func (l *lane) leave(t *ticket, starting bool) {
	l.line.remove(t)
	for ; l.parent != nil; l = l.parent {
		turn := l.turns.at(t.priority)
		if starting {
			turn.place = noPlace
		}
		if turn.calls--; turn.calls == 0 && turn != &l.turns.first {
			l.turns.others.delete(t.priority)
		}
	}
}
