package adaptive

import (
	"math"
	"time"
)

// How the limit rises. The gain is what one success adds to it.
const (
	maxGain = 2.5   // the limit more than triples in a round trip
	rampEnd = 8     // the limit at which that gain is halved, since an overload shows late
	minGain = 0.025 // at the capacity, one call in 40 tries for more

	gainGrowth = 1.007 // for each success, so that new capacity is found
)

// How it falls.
const (
	deepestCut = 0.75 // of a refused call's load, however many such calls are refused

	gainAfterCut = 0.65 // so that the capacity is passed ever more gently
)

// How starts are timed.
const (
	spreadShare = 0.86   // of the even gap, so that a late start can be made up for
	cheapGap    = 0.0025 // seconds; below this, late timers waste so much that only an outage begins gaps
	spreadCalls = 200    // successes until it is tried without, as gaps leave slots idle

	guessedTime = 0.01 // seconds; the usual latency until a call succeeds
	recentCalls = 20   // over which the usual latency is averaged
	maxOutlier  = 4    // times the usual latency, at most, counts towards it

	minTime = time.Millisecond // timers keep no shorter gap, and a shorter latency is noise
	maxGap  = time.Second      // so that the end of an outage is soon noticed

	stallRounds = 4 // without an outcome, until one more call is let in
	minStall    = 100 * time.Millisecond
	firstStall  = 2 * time.Second // while no latency is known
	maxStall    = time.Hour
)

// pace moves the limit: quickly while nothing is known, and more gently after each cut.
// It also times the starts. A back end may refuse calls only because they start close
// together, so after a cut for a refusal there are gaps for a while.
// The same gaps make a limit below 1.
type pace struct {
	limit    float64 // in calls; below 1, the share of the time that one call may run
	gain     float64
	goodGain float64 // the gain at the last success
	returnTo float64 // after an outage, the limit rises at full pace up to here

	starts, successes float64 // so far
	slowedAt          float64 // the starts when latency last lowered the gain
	usualTime         float64 // of the recent successes, in seconds
	spreadFor         float64 // the successes to come for which starts are spread
	stalls            int     // since the last outcome
}

// Limit returns the limit, in calls.
func (p *pace) Limit() float64 { return p.limit }

// CapAt keeps the limit from going above the ceiling, where it would be untested.
func (p *pace) CapAt(ceiling float64) {
	p.limit, p.returnTo = min(p.limit, max(ceiling, 1)), min(p.returnTo, ceiling)
}

// Gap returns how long after one start the next may come.
func (p *pace) Gap() time.Duration {
	gap := spreadShare * p.usualTime / p.limit
	if !p.spreads() || gap < minTime.Seconds() {
		return 0
	}
	return duration(gap, maxGap)
}

// Patience returns how long a call may wait without any outcome, until Stalled is due.
func (p *pace) Patience() time.Duration {
	wait := max(stallRounds*p.usualTime, minStall.Seconds())
	if p.successes == 0 {
		wait = firstStall.Seconds()
	}
	return duration(math.Ldexp(wait, p.stalls), maxStall)
}

// Stalled raises the limit to that many calls, and doubles the wait until the next time.
func (p *pace) Stalled(calls float64) {
	p.limit = max(p.limit, calls)
	p.stalls++
}

func (p *pace) spreads() bool { return p.spreadFor > 0 || p.limit < 1 }

// load returns the load of a call that runs as one of that many. While starts are
// spread it is the limit, which sets the gaps.
func (p *pace) load(running float64) float64 {
	if p.spreads() {
		return p.limit
	}
	return running
}

func (p *pace) noteSuccess(seconds float64) {
	if p.successes++; p.successes == 1 {
		p.usualTime = seconds
	}
	p.usualTime += (min(seconds, maxOutlier*p.usualTime) - p.usualTime) / min(p.successes, recentCalls)
	p.spreadFor, p.goodGain = max(p.spreadFor-1, 0), p.gain
}

// rise follows a success. A limit that holds nobody back is untested, so then only the gain grows.
func (p *pace) rise(othersWait bool) {
	p.gain = min(p.gain*gainGrowth, maxGain/(1+p.limit/rampEnd))
	if !othersWait && p.limit >= 1 {
		return
	}
	step := min(p.limit, 1) // below 1, the limit rises in proportion
	p.limit = max(p.limit+p.gain*step, min(p.limit+maxGain*step, p.returnTo))
}

// cutForRefusal takes up to one call off the limit.
func (p *pace) cutForRefusal(s Start, blame float64) {
	p.cut(s, max(deepestCut*s.load, p.limit-blame*min(1, (1-deepestCut)*p.limit)), blame)
	p.returnTo = min(p.returnTo, p.limit)
}

func (p *pace) cutForOutage(s Start, returnTo float64) {
	p.cut(s, deepestCut*s.load, 1)
	p.returnTo, p.spreadFor = returnTo, spreadCalls
}

func (p *pace) cut(s Start, to, blame float64) {
	to = max(to, min(spreadShare*p.usualTime/maxGap.Seconds(), 1)) // where the gap is longest
	if to < p.limit && s.load <= p.limit {                         // or else an earlier cut has dealt with that load
		// Cuts with no success between them count as one: they may be for an outage.
		p.gain = max(p.gain*math.Pow(gainAfterCut, blame), p.goodGain*gainAfterCut, minGain)
	}
	if p.limit = min(p.limit, to); p.usualTime/p.limit > cheapGap {
		p.spreadFor = spreadCalls
	}
}

func (p *pace) cutForLatency(s Start, safe float64) {
	if s.number > p.slowedAt && safe < p.limit { // once in a round trip
		p.gain, p.slowedAt = max(p.gain*gainAfterCut, minGain), p.starts
	}
	p.limit, p.returnTo = min(p.limit, max(safe, 1)), min(p.returnTo, safe)
}

func duration(seconds float64, most time.Duration) time.Duration {
	return time.Duration(min(seconds, most.Seconds()) * float64(time.Second))
}
