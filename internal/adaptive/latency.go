package adaptive

import "math"

const (
	// Latency that rises in proportion to the load has a slope of 1: more calls only wait longer.
	// A slope counts if it is above the first of these, and the second in standard errors above 0.
	maxLatencySlope = 0.5
	latencyErrors   = 2

	// A slope that passes these two as well is so clear that the load gets the blame for refusals too.
	saturatedSlope  = 0.75
	saturatedErrors = 4.5

	// A rising trend is blamed on the loads above this share of its mean load. It is
	// below 1, or a limit that is too high would stay there.
	safeForLatency = 0.9

	spentPerRound = 1.5 // a round trip of cuts leaves exp(-1.5), about a fifth, of the evidence for them

	// A backlog lasts this many round trips after a call last waited, since each rise
	// empties a short line.
	backlogRounds = 2
)

// latency says whether the load is to blame for slow calls: it is if they get slower as
// the load rises. Cache hits and a back end that is slow for reasons of its own are the
// same at any load, so they get no blame.
type latency struct {
	trend      trend   // the log of a success's latency, against the log of the load
	backlogFor float64 // the successes to come that count as part of a backlog
}

// inBacklog counts a success, and says whether it is part of a backlog. Only there does the
// limit set the load. At other times slower calls raise the load, which would pass for the reverse.
func (l *latency) inBacklog(othersWait bool, limit float64) bool {
	if l.backlogFor--; othersWait {
		l.backlogFor = backlogRounds * limit
	}
	if l.backlogFor <= 0 {
		l.endBacklog()
	}
	return l.backlogFor > 0
}

func (l *latency) endBacklog() { l.backlogFor, l.trend.n = 0, 0 }

func (l *latency) add(load, seconds, memory float64) {
	// A sudden jump is a call of another kind, such as the first after some cache hits.
	// In one series with those, it would make any rise of the limit look guilty.
	if l.trend.isFarAbove(math.Log(seconds)) {
		l.trend.n = 0
	}
	l.trend.add(math.Log(load), math.Log(seconds), memory)
}

func (l *latency) meanLoad() float64 { return math.Exp(l.trend.meanX) }

// safeLoad returns the load above which calls only wait longer, or infinity.
func (l *latency) safeLoad() float64 {
	if slope, stdErr := l.trend.slope(); slope > max(maxLatencySlope, latencyErrors*stdErr) {
		return safeForLatency * l.meanLoad()
	}
	return math.Inf(1)
}

// isSaturated says whether the back end has nothing to spare at that load. If a refusal
// costs it work, it may refuse the same share at any high load, and then only this shows the cause.
func (l *latency) isSaturated(load float64) bool {
	slope, stdErr := l.trend.slope()
	return slope > max(saturatedSlope, saturatedErrors*stdErr) && load > l.meanLoad()/2
}

// spend uses up some of the evidence for a cut, so that further cuts need new evidence.
func (l *latency) spend(limit float64) { l.trend.weaken(math.Exp(-spentPerRound / limit)) }
