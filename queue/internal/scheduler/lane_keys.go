package scheduler

// A Family holds the lanes of the keys from one call of PerKey that are in use.
type Family[K comparable] struct {
	Parent Key  // the key that its keys are under; nil for the queue itself
	Limit  int  // of each key, unless one is set for it
	Merged bool // all its keys count as one

	lanes table[K, *lane] // guarded by the scheduler's lock
}

// A Key is a *KeyOf any type.
type Key interface {
	load() *lane // nil if the key is not in use
	store(*lane)
	delete()
	defaultLimit() int
	value() any
	parent() Key
	Within(other Key) bool // the key is other, or is under it
}

// A KeyOf is a key in a family. Its Value must be hashable.
type KeyOf[K comparable] struct {
	Family *Family[K]
	Value  K
}

func (k *KeyOf[K]) load() *lane       { return k.Family.lanes.load(k.index()) }
func (k *KeyOf[K]) store(l *lane)     { k.Family.lanes.store(k.index(), l) }
func (k *KeyOf[K]) delete()           { k.Family.lanes.delete(k.index()) }
func (k *KeyOf[K]) defaultLimit() int { return k.Family.Limit }
func (k *KeyOf[K]) value() any        { return k.Value }
func (k *KeyOf[K]) parent() Key       { return k.Family.Parent }

func (k *KeyOf[K]) Within(other Key) bool {
	o, ok := other.(*KeyOf[K])
	return ok && o.Family == k.Family && o.index() == k.index() || k.parent() != nil && k.parent().Within(other)
}

func (k *KeyOf[K]) index() (zero K) {
	if k.Family.Merged {
		return zero
	}
	return k.Value
}

// A tree is all the lanes of a queue.
type tree struct {
	arrivals uint64 // numbers the calls and the keys as they come to a line, from 1
	root     lane
}

func (lanes *tree) nextArrival() uint64 {
	lanes.arrivals++
	return lanes.arrivals
}

// lane returns the lane of key, or that of the queue for a nil key. It makes one for a key
// that is not in use. The caller must refresh it, which removes it again if it is still unused.
func (lanes *tree) lane(key Key) *lane {
	if key == nil {
		return &lanes.root
	}
	l := key.load()
	if l == nil {
		parent := lanes.lane(key.parent())
		l = &lane{limit: key.defaultLimit(), parent: parent, key: key, nextKey: parent.firstKey}
		if l.nextKey != nil {
			l.nextKey.prevKey = l
		}
		parent.firstKey = l
		key.store(l)
	}
	return l
}

// isUnused says whether l is the same as a new lane for its key would be.
func (l *lane) isUnused() bool {
	return l.isIdle() && l.pauses == 0 && l.gaps == 0 && l.firstKey == nil &&
		l.adaptive == nil && l.limit == l.key.defaultLimit()
}

func (l *lane) remove() {
	l.key.delete()
	if l.prevKey == nil {
		l.parent.firstKey = l.nextKey
	} else {
		l.prevKey.nextKey = l.nextKey
	}
	if l.nextKey != nil {
		l.nextKey.prevKey = l.prevKey
	}
}
