package scheduler

import "maps"

// A table is a map that gives back its memory as it empties, which a plain map
// never does. The zero value is an empty table.
type table[K comparable, V any] struct {
	entries map[K]V
	peak    int // the most entries that this map has held
}

func (t *table[K, V]) load(key K) V { return t.entries[key] }

func (t *table[K, V]) store(key K, value V) {
	if t.entries == nil {
		t.entries = map[K]V{}
	}
	t.entries[key] = value
	t.peak = max(t.peak, len(t.entries))
}

func (t *table[K, V]) delete(key K) {
	delete(t.entries, key)
	if t.peak > 256 && len(t.entries) < t.peak/8 {
		// maps.Clone would copy the empty room too.
		t.entries = maps.Collect(maps.All(t.entries))
		t.peak = len(t.entries)
	}
}
