package sim

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// A server plays a back end for one run. It has no clock: it is told when a call comes,
// and says at once how that will end. It is not safe for concurrent use.
type server struct {
	backEnd
	luck     *rand.Rand // for refusals
	itemSeed *rand.PCG  // set for each item, so that an item is the same in every attempt and run
	itemRand *rand.Rand

	ends     []time.Duration       // of the calls that were let in, in order
	nextTurn time.Duration         // before which no call leaves the queue
	rowFree  map[int]time.Duration // when each lock is released
	tokens   float64
	filled   time.Duration // when tokens were last added

	successes, refusals float64 // within the run; refusals by chance and in an outage are left out
	crowding            float64 // the calls that run or wait, for each worker, as a mean over the run
}

func newServer(b backEnd) *server {
	itemSeed := new(rand.PCG)
	return &server{
		backEnd: b, luck: rand.New(rand.NewPCG(b.seed, 1)), itemSeed: itemSeed, itemRand: rand.New(itemSeed),
		rowFree: map[int]time.Duration{}, tokens: b.burst, filled: -b.window,
	}
}

// call returns how long an attempt at that item takes, and whether it succeeds.
func (s *server) call(now time.Duration, item int) (took time.Duration, ok bool) {
	refusalTime := scale(scale(s.latency, refusalFactor)+s.refusalTime, logNormal(s.luck, s.spread))
	if s.outage.has(now) || s.luck.Float64() < s.chance {
		return refusalTime, false
	}
	took, hit := s.work(item)
	if !hit {
		if took, ok = s.admit(now, took); !ok {
			took = max(took, refusalTime)
		}
		s.crowding += float64(min(took, s.length-now)) / float64(s.length) / float64(s.capacityAt(now))
	}
	ok = ok || hit
	if now+took < s.length {
		if ok {
			s.successes++
		} else {
			s.refusals++
		}
	}
	return took, ok
}

// work returns how long the item takes when nothing is in its way.
func (s *server) work(item int) (took time.Duration, cacheHit bool) {
	s.itemSeed.Seed(s.seed, uint64(item))
	factor := logNormal(s.itemRand, s.spread)
	switch {
	case s.itemRand.Float64() < s.cacheHits:
		return scale(s.latency, factor*hitFactor), true
	case s.itemRand.Float64() < s.longCalls:
		factor = longFactor
	case s.runLength > 0 && item/s.runLength%2 == 0:
		factor *= quickFactor
	case s.runLength > 0:
		factor *= slowFactor
	}
	return scale(s.latency, factor), false
}

// admit applies the capacity to a call with that much work. If it is refused, took is how long it waited.
func (s *server) admit(now, work time.Duration) (took time.Duration, ok bool) {
	capacity := s.capacityAt(now)
	switch s.overload {
	case refuses, refusesSlowly, shared:
		if s.busyAt(now) >= capacity {
			return 0, false
		}
		s.busyUntil(now + work)
	case sheds: // none at the capacity, and all at twice that
		load := max(float64(s.busyAt(now)+1)/float64(capacity), 1)
		if s.luck.Float64() < load-1 {
			return 0, false
		}
		work = scale(work, load)
		s.busyUntil(now + work)
	case hangs:
		if s.busyAt(now) >= capacity {
			s.busyUntil(now + s.timeout)
			return s.timeout, false
		}
		s.busyUntil(now + work)
	case queues:
		s.nextTurn = max(s.nextTurn, now)
		for s.busyAt(s.nextTurn) >= capacity {
			s.nextTurn = s.ends[0]
		}
		if s.timeout > 0 && s.nextTurn-now > s.timeout {
			return s.timeout, false
		}
		s.busyUntil(s.nextTurn + work)
		return s.nextTurn + work - now, true
	case slowsDown:
		work = scale(work, math.Pow(max(float64(s.busyAt(now)+1)/float64(capacity), 1), s.power))
		s.busyUntil(now + work)
	case tokenBucket, retryAfter:
		s.tokens, s.filled = min(s.tokens+s.tokensFor(now-s.filled, capacity), s.burst), now
		return s.takeToken(work)
	case quota, longQuota:
		if now >= s.filled+s.window {
			s.tokens, s.filled = s.tokensFor(s.window, capacity), now.Truncate(s.window)
		}
		return s.takeToken(work)
	case locks:
		row := s.itemRand.IntN(capacity)
		s.rowFree[row] = max(s.rowFree[row], now) + work
		return s.rowFree[row] - now, true
	}
	return work, true
}

// busyAt returns how many calls have not ended by then, and forgets the others.
func (s *server) busyAt(t time.Duration) int {
	for len(s.ends) > 0 && s.ends[0] <= t {
		s.ends = s.ends[1:]
	}
	return len(s.ends)
}

func (s *server) busyUntil(t time.Duration) {
	i, _ := slices.BinarySearch(s.ends, t)
	s.ends = slices.Insert(s.ends, i, t)
}

func (s *server) tokensFor(d time.Duration, capacity int) float64 {
	return float64(capacity) * float64(d) / float64(s.latency)
}

func (s *server) takeToken(work time.Duration) (took time.Duration, ok bool) {
	if s.tokens < 1 {
		return 0, false
	}
	s.tokens--
	return work, true
}
