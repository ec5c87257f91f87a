package stream

// A ring holds the slots numbered from head up to tail. It grows on demand.
type ring[S any] struct {
	slots      []S // the length is 0 or a power of two
	head, tail int
}

func (r *ring[S]) len() int { return r.tail - r.head }

// at returns slot i. The pointer is good until the next push.
func (r *ring[S]) at(i int) *S { return &r.slots[i&(len(r.slots)-1)] }

func (r *ring[S]) push(s S) {
	if r.len() == len(r.slots) {
		old := *r
		r.slots = make([]S, max(2*len(old.slots), 8))
		for i := r.head; i != r.tail; i++ {
			*r.at(i) = *old.at(i)
		}
	}
	*r.at(r.tail) = s
	r.tail++
}

// take returns what slot i holds, and leaves nothing of it behind.
func (r *ring[S]) take(i int) (s S) {
	s, *r.at(i) = *r.at(i), s
	return s
}
