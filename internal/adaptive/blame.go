package adaptive

import "math"

const (
	// A slope of refusals loses this many standard errors, since it may be chance. What is
	// left is worth this much blame.
	refusalErrors, blamePerSlope = 1.75, 0.8

	// Only the loads above this share of a trend's mean load get blame. The shares are below 1,
	// or a limit that is too high would stay there.
	safeForRefusals, safeForLatency = 0.75, 0.9

	// A back end that has to work to refuse may refuse the same share at any high load. So if
	// latency rises very clearly, a refusal is blamed on any load above this share of the mean.
	safeIfSaturated, saturatedErrors = 0.5, 4.5

	// Without a slope, refusals get a firm blame in two cases. One is a share that would use up any
	// retries. It is under half, which a rate limit with no burst refuses at up to twice its rate. The other
	// is a smaller share of enough calls at a load that has hardly varied: a lower one then shows the slope.
	maxByChance, maxUntested = 0.48, 0.1
	firmBlame, enoughCalls   = 0.5, 30

	// In an outage, over this share of the recent calls are refused. They are so many calls,
	// and so many round trips more, since the refusals of a round trip come together.
	outageShare, outageCalls, outageRounds = 0.85, 7, 0.5

	// Latency that rises in proportion to the load has a slope of 1: more calls only wait longer.
	// A slope counts if it is above the first of these, and the second in standard errors above 0.
	maxLatencySlope, latencyErrors = 0.5, 2

	spentPerRound = 3 // a round trip of cuts for latency leaves exp(-3), a twentieth, of the evidence for them
)

// refusals says how far the load is to blame for a refusal: as far as calls are refused less
// often when the back end has more room. It has more at a lower load, and for a call that takes
// the place of a success. Only the second shows when other clients make most of the load.
// Refusals that come by chance are the same for any call, so they get no blame.
//
// Calls count in the order of their starts, and as admitted until they are refused.
// Refusals end sooner than successes, so in the order of their ends they would seem to
// come with every rise of the limit.
type refusals struct {
	byLoad, byExtra trend   // 1 for a refusal and 0 for any other start, against its x and its extra
	since           float64 // they hold the calls with a higher number than this
	nextExtra       float64 // 0 if the next call takes the place of a success, or else 1
	recent          float64 // the share refused of the recent calls
}

func (r *refusals) begin(s Start, running, memory float64) Start {
	s.extra, s.weight = r.nextExtra, 1/(outageCalls+outageRounds*running)
	r.nextExtra, r.recent = 1, r.recent*(1-s.weight)
	r.byLoad.add(s.x, 0, memory)
	r.byExtra.add(s.extra, 0, memory)
	return s
}

// add notes the refusal of s, when that many calls have started, and says whether there is an outage.
func (r *refusals) add(s Start, starts, memory float64) (outage bool) {
	r.nextExtra, r.recent = 1, r.recent+s.weight
	if weight := math.Exp((s.number - starts) / memory); s.number > r.since {
		r.byLoad.setToOne(s.x, weight)
		r.byExtra.setToOne(s.extra, weight)
	}
	return r.recent > outageShare
}

// forget is for an outage. Its refusals come at ever lower loads, which would hide a slope for long.
func (r *refusals) forget(starts float64) { r.byLoad, r.byExtra, r.since = trend{}, trend{}, starts }

// blame returns how far the load explains the refusal of s, from 0 to 1.
func (r *refusals) blame(s Start, saturated bool) float64 {
	share := r.byLoad.meanY
	if saturated {
		return 1
	} else if share == 0 || math.Exp(s.x-r.byLoad.meanX) < safeForRefusals && r.recent < maxByChance {
		return 0
	}
	slope, stdErr := r.byLoad.slope()
	extraSlope, extraErr := r.byExtra.slope()
	// The divisor makes it the slope of the odds of a refusal, in their logarithm.
	blame := blamePerSlope * max(slope-refusalErrors*stdErr, extraSlope-refusalErrors*extraErr) / (share * (1 - share))
	// A back end that serves a fixed number of calls has a slope of 1-share.
	if min(share, r.recent) > maxByChance || share > maxUntested && r.byLoad.n > enoughCalls && stdErr > (1-share)/2 {
		blame = max(blame, firmBlame)
	}
	return min(blame, 1)
}

// latency says whether the load is to blame for slow calls: it is if they get slower as
// the load rises. Cache hits and a back end that is slow for reasons of its own are the
// same at any load, so they get no blame.
type latency struct {
	trend      trend   // the log of a success's latency, against the log of the load
	backlogEnd float64 // the number of the last call that counts as part of a backlog
}

// add takes in a success, if it is part of a backlog. Only there does the limit set the load.
// At other times slower calls raise the load, which would pass for the reverse.
func (l *latency) add(o Outcome, took, starts, limit, memory float64) {
	if o.OthersWait { // each rise empties a short line, so the backlog lasts a round trip more
		l.backlogEnd = starts + limit
	}
	// A sudden jump is a call of another kind, such as the first after some cache hits.
	// In one series with those, it would make any rise of the limit look guilty.
	if l.trend.isFarAbove(math.Log(took)) {
		l.trend.n = 0
	}
	// It counts at the load halfway through it. While the limit rises, the slow calls that
	// end are those that began at a low load, which would hide the slope.
	if o.Start.number <= l.backlogEnd {
		l.trend.add(math.Log(o.Start.load*limit)/2, math.Log(took), memory)
	}
}

// blames says whether latency rises by that many standard errors, and the load is above that share
// of the mean. A yes uses up some of the evidence, so that further cuts need new evidence.
func (l *latency) blames(load, safeShare, errors, limit float64) (yes bool) {
	slope, stdErr := l.trend.slope()
	if yes = slope > max(maxLatencySlope, errors*stdErr) && load > safeShare*l.meanLoad(); yes {
		l.trend.weaken(math.Exp(-spentPerRound / max(limit, 1)))
	}
	return yes
}

func (l *latency) meanLoad() float64 { return math.Exp(l.trend.meanX) }
