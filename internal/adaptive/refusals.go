package adaptive

import "math"

const (
	refusalErrors = 1.5 // standard errors that are taken off the slope, since it may be chance
	blamePerSlope = 0.8

	// A rising trend is blamed on the loads above this share of its mean load. It is
	// below 1, or a limit that is too high would stay there.
	safeForRefusals = 0.83

	farBelow = 0.25 // of the trend's mean load

	// Above this share of refusals, any load gets this much blame. With a blame that began at 0,
	// the limit could come to rest there, and never see what a lower one does.
	maxByChance       = 0.58
	blameBeyondChance = 0.5

	outageShare = 0.85 // is refused in an outage,
	outageCalls = 9    // of about this many starts in a row
)

// refusals says how far the load is to blame for a refusal: as far as refusals rise with
// the load. Those that come by chance are the same at any load, so they get no blame.
// An outage is the same at any load too, and is known by nearly all calls being refused.
//
// Calls count in the order of their starts, and as admitted until they are refused.
// Refusals end sooner than successes, so in the order of their ends they would seem to
// come with every rise of the limit.
type refusals struct {
	trend  trend   // 1 for a refusal and 0 for any other start, against the log of the load
	since  float64 // the trend holds the calls with a higher number than this
	last   float64 // the highest number of a refused call
	recent float64 // the share refused of the calls that started just before that one
}

func (r *refusals) begin(s Start, memory float64) {
	if r.trend.n > 0 && math.Exp(s.x-r.trend.meanX) < farBelow { // refusals at a much higher load say nothing of this one
		r.trend, r.since = trend{}, s.number-1
	}
	r.trend.add(s.x, 0, memory)
}

// add notes the refusal of s, when that many calls have started.
func (r *refusals) add(s Start, starts, memory float64) {
	keep := 1 - 1.0/outageCalls
	last := max(r.last, s.number)
	r.recent = r.recent*math.Pow(keep, last-r.last) + (1-keep)*math.Pow(keep, last-s.number)
	r.last = last
	if r.isOutage() { // its refusals come at ever lower loads, which would hide a slope for long
		r.trend, r.since = trend{}, starts
	} else if s.number > r.since {
		r.trend.setToOne(s.x, math.Exp((s.number-starts)/memory))
	}
}

func (r *refusals) isOutage() bool { return r.recent > outageShare }

// blame returns how far the load explains the refusal of s, from 0 to 1.
func (r *refusals) blame(s Start) float64 {
	share := r.trend.meanY
	blame := 0.0
	if share > maxByChance {
		blame = blameBeyondChance
	}
	if slope, stdErr := r.trend.slope(); math.Exp(s.x-r.trend.meanX) > safeForRefusals && 0 < share && share < 1 {
		// The divisor makes it the slope of the odds of a refusal, in their logarithm.
		blame = max(blame, blamePerSlope*(slope-refusalErrors*stdErr)/(share*(1-share)))
	}
	return min(max(blame, 0), 1)
}
