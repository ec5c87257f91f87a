package sim

import (
	"math"
	"math/rand/v2"
	"time"
)

// An overload is what a back end does with the calls above its capacity.
type overload int

const (
	nothing       overload = iota // it has room for all that the ceiling lets through
	refuses                       // at once
	queues                        // until a worker is free, or until a timeout
	slowsDown                     // every call
	tokenBucket                   // refuses above a rate
	quota                         // refuses for the rest of a window
	locks                         // each call needs one row, and waits for it
	hangs                         // until a timeout, and the call is in flight until then
	refusesSlowly                 // in about the time of a success
	longQuota                     // a quota whose window is up to a minute
	retryAfter                    // a token bucket, whose client pauses after each refusal
	shared                        // refuses, and has four to eight clients
	sheds                         // slows down, and refuses at random, more often the higher the load
	overloads                     // how many there are
)

func (o overload) String() string {
	return [...]string{
		"nothing", "refusals", "a queue", "a slowdown for all", "a token bucket", "a quota for a short window", "locks",
		"a hang until the timeout", "slow refusals", "a quota for up to a minute", "a token bucket with a Retry-After",
		"refusals, among four to eight clients", "random shedding",
	}[o]
}

// A backEnd describes a service, and the work that is sent to it.
type backEnd struct {
	seed     uint64
	capacity int           // in calls at once; for a rate, in calls for each latency
	latency  time.Duration // the mean, when nothing is in the way
	spread   float64       // the standard deviation of its logarithm
	length   time.Duration // of the run
	ceiling  int

	overload overload
	timeout  time.Duration // of a hang, or of a wait in the queue; 0 for none
	power    float64       // of the load, to which a slowdown is proportional
	burst    float64       // of the token bucket
	window   time.Duration // of the quota
	pause    time.Duration // of a client after each refusal

	// The zero value turns each of these off.
	chance       float64       // the share of the calls that are refused at any load
	cacheHits    float64       // the share of the items that are answered at once, at any load
	runLength    int           // this many quick items alternate with as many slow ones
	refusalTime  time.Duration // beside the little that every refusal takes
	outage       period
	change       period
	changeFactor float64 // on the capacity, during the change
	longCalls    float64 // the share of the items that take longFactor times as long
	otherClients int     // each with a limiter of its own
}

// A period is a part of a run.
type period struct{ from, to time.Duration }

func (p period) has(t time.Duration) bool { return p.from <= t && t < p.to }

const (
	usualCeiling = 1024
	troubleShare = 0.25 // of the back ends have each trouble, whichever others they have
	fewestCalls  = 3000 // that a run has room for

	hitFactor, refusalFactor = 0.02, 0.05 // on the latency
	quickFactor, slowFactor  = 0.3, 1.7
	longFactor               = 100
)

// drawBackEnd returns the back end for that seed.
func drawBackEnd(seed uint64) backEnd {
	rng := rand.New(rand.NewPCG(seed, 0))
	between := func(low, high float64) float64 { return low + (high-low)*rng.Float64() }
	logBetween := func(low, high float64) float64 { return low * math.Pow(high/low, rng.Float64()) }
	hasTrouble := func() bool { return rng.Float64() < troubleShare }

	capacity := math.Round(logBetween(2, 200))
	b := backEnd{
		seed: seed, latency: scale(time.Millisecond, logBetween(10, 1000)), spread: between(0.05, 1),
		ceiling: usualCeiling, overload: overload(seed % uint64(overloads)),
	}
	rounds := logBetween(100, 400)

	switch b.overload {
	case nothing:
		b.ceiling = int(capacity)
	case queues:
		if rng.IntN(2) == 0 {
			b.timeout = scale(b.latency, logBetween(2, 20))
		}
	case slowsDown:
		b.power = between(1, 1.5)
	case tokenBucket:
		b.burst = logBetween(1, 4*capacity)
	case quota:
		b.window = scale(b.latency, logBetween(2, 30))
	case hangs:
		capacity, b.timeout = math.Round(logBetween(2, 30)), scale(b.latency, logBetween(10, 300))
		rounds = max(rounds, 20*float64(b.timeout)/float64(b.latency))
	case refusesSlowly:
		b.refusalTime = scale(b.latency, logBetween(0.5, 2))
	case longQuota:
		capacity, b.latency = math.Round(logBetween(1, 12)), scale(time.Millisecond, logBetween(100, 1000))
		b.window = min(scale(time.Second, between(15, 105)), time.Minute) // a minute for half of them
		rounds = between(4, 10) * float64(b.window) / float64(b.latency)
	case retryAfter:
		capacity = math.Round(logBetween(2, 30))
		b.burst, b.pause = logBetween(1, 4*capacity), scale(b.latency, logBetween(1, 10))
	case shared:
		capacity, b.otherClients = math.Round(logBetween(10, 200)), 3+rng.IntN(5)
	}
	rounds = max(rounds, fewestCalls/capacity)
	b.capacity, b.length = int(capacity), scale(b.latency, rounds)
	part := func(shortest, longest float64) period {
		from := between(0.1, 0.6)
		return period{scale(b.length, from), scale(b.length, from+between(shortest, longest))}
	}

	if hasTrouble() {
		b.chance = between(0, 0.5)
	}
	if hasTrouble() {
		b.cacheHits = between(0.1, 0.9)
	}
	if hasTrouble() {
		b.runLength = int(logBetween(10, rounds*capacity/10))
	}
	if hasTrouble() {
		b.refusalTime = scale(b.latency, logBetween(0.3, 3))
	}
	if hasTrouble() {
		b.outage = part(0.02, 0.2)
	}
	if hasTrouble() {
		b.change, b.changeFactor = part(0.2, 0.6), logBetween(0.25, 4)
	}
	if hasTrouble() {
		b.longCalls = between(1, 5) / (rounds * capacity)
	}
	if hasTrouble() && b.overload != shared {
		b.otherClients = 1 + rng.IntN(3)
	}
	return b
}

// The retries of a job. The waits between its ten attempts add up to 51 s at least.
const (
	jobAttempts                   = 10
	jobBackoff, jobLongestBackoff = 200 * time.Millisecond, time.Minute
	shortestRetries               = jobBackoff / 2 * (1<<(jobAttempts-1) - 1)
)

// hasLongOutage says whether an item can run out of retries within the outage.
func (b *backEnd) hasLongOutage() bool { return b.outage.to-b.outage.from > shortestRetries }

// losesByChance says whether, at any limit, one job in a hundred of that size would lose an item.
func (b *backEnd) losesByChance(items int) bool {
	return float64(items)*math.Pow(b.chance, jobAttempts) > 0.01
}

// capacityAt returns the capacity at that time of the run.
func (b *backEnd) capacityAt(now time.Duration) int {
	if b.change.has(now) {
		return max(int(math.Round(float64(b.capacity)*b.changeFactor)), 1)
	}
	return b.capacity
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

// logNormal returns a factor with a mean of 1.
func logNormal(rng *rand.Rand, sigma float64) float64 {
	return math.Exp(sigma*rng.NormFloat64() - sigma*sigma/2)
}
