package testkit

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

// A Footprint finds the most goroutines and memory that some work takes.
type Footprint struct {
	baseGoroutines, baseBytes int64
	calls                     atomic.Int64

	mu                sync.Mutex
	goroutines, bytes int64
}

// NewFootprint collects garbage, and counts from what is left.
func NewFootprint() *Footprint {
	runtime.GC()
	runtime.GC() // the first may leave the stacks of dead goroutines
	f := new(Footprint)
	f.baseGoroutines, f.baseBytes = usage()
	return f
}

// Sample is to be called by each item of the work. It looks once in 100 calls.
func (f *Footprint) Sample() {
	if f.calls.Add(1)%100 == 0 {
		f.mu.Lock()
		defer f.mu.Unlock()
		goroutines, bytes := usage()
		f.goroutines, f.bytes = max(f.goroutines, goroutines-f.baseGoroutines), max(f.bytes, bytes-f.baseBytes)
	}
}

// Peak returns the most that was seen. The bytes are stacks and heap, garbage included.
func (f *Footprint) Peak() (goroutines, bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.goroutines, f.bytes
}

func usage() (goroutines, bytes int64) {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(runtime.NumGoroutine()), int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}
