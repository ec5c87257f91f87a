// Package bykey holds what people write in place of stream.MapByKey. Its tests run
// the two side by side on a fake clock.
package bykey

import "sync"

// Channels calls fn on the indexes below n, with a worker and a buffered channel
// for each hash of the key. The channels hold window items in all. Unlike MapByKey,
// it does not put the results back in order, so it has no offset to commit.
func Channels(limit, window, n int, key func(int) int, fn func(int)) {
	var workers sync.WaitGroup
	channels := make([]chan int, limit)
	for w := range channels {
		channels[w] = make(chan int, window/limit)
		workers.Go(func() {
			for i := range channels[w] {
				fn(i)
			}
		})
	}
	for i := range n {
		channels[hash(key(i))%uint64(limit)] <- i
	}
	for _, ch := range channels {
		close(ch)
	}
	workers.Wait()
}

// hash scatters keys as any good hash would, and the same way in every run.
func hash(key int) uint64 {
	const odd = 0x9e3779b97f4a7c15 // 2⁶⁴ over the golden ratio
	h := uint64(key) * odd
	return (h ^ h>>32) * odd >> 32
}
