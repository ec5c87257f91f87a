package stream

// A ring holds the slots numbered from head up to tail. It grows on demand.
type ring[S any] struct {
	slots      []S // the length is 0 or a power of two
	head, tail int
}

func (r *ring[S]) len() int { return r.tail - r.head }

// at returns slot i. The pointer is good until the next push.
func (r *ring[S]) at(i int) *S { return &r.slots[i&(len(r.slots)-1)] }

// push adds a slot at the tail and returns it.
func (r *ring[S]) push() *S {
	if r.len() == len(r.slots) {
		old := *r
		r.slots = make([]S, max(2*len(old.slots), 8))
		for i := r.head; i != r.tail; i++ {
			*r.at(i) = *old.at(i)
		}
	}
	r.tail++
	return r.at(r.tail - 1)
}

// clear leaves nothing of what slot i holds.
func (r *ring[S]) clear(i int) {
	var zero S
	*r.at(i) = zero
}
