package adaptive

import "math"

const (
	// In usual latencies. A hang lasts at least the first, and stops all successes within that time.
	// There is a silence if no call that starts within the second succeeds.
	hangRounds, silentRounds = 6, 3

	maxSilence = 60 // a longer silence counts as this, so that the hold after it soon ends

	// A hold lasts this many times the silence. After an outage, that covers the last
	// retries of the items that it refused. A hang, or a pause for a Retry-After, is time
	// that the overload cost, so it is risked far less often.
	holdAfterOutage, holdAfterOverload = 2, 20
)

// A hold keeps the limit low after refusals have stopped all successes for a while.
// A quota that is used up looks like an outage. But it is used up again as soon as the
// limit is back, and then refuses the same items once more. So the limit goes back only to
// the mean load that was served, the silence included, which is what a quota allows.
// If a true outage follows a long healthy time, that is near the limit before it.
type hold struct {
	level, from, length float64

	newest                   Start   // the last to start of the calls that succeeded
	lastSuccess, work, since float64 // when one last ended, and the sum of their latencies since a time
	lastCut, cutTo           float64 // the starts when a refusal last cut the limit, and the limit after that
	inOutage                 bool    // that cut was for an outage
}

var noHold = hold{level: 1, from: math.Inf(-1), length: 1}

// succeeded returns the limit to go on from. If s ends a silence or an outage, a hold
// begins, unless a longer one is in force.
func (h *hold) succeeded(s Start, now, limit, usualTime float64) float64 {
	silence := min(max(s.at-s.gap-h.newest.at, usualTime), maxSilence) // the gap is our own doing
	ended := silence > silentRounds*usualTime || h.inOutage && s.number > h.lastCut
	if ended && h.work > 0 && h.lastCut >= h.newest.number {
		length := holdAfterOverload * silence
		if h.inOutage {
			length = holdAfterOutage * silence
		}
		served := h.work / (h.newest.at + silence - h.since)
		if limit = max(h.cutTo, min(served, h.newest.load)); now+length > h.from+h.length {
			h.level, h.from, h.length, h.work = limit, now, length, 0
		}
	}
	if h.work == 0 || s.at-h.lastSuccess > 2*maxSilence { // a long pause says nothing of what is served
		h.work, h.since = 0, s.at
	}
	if h.work, h.lastSuccess = h.work+now-s.at, now; s.number > h.newest.number {
		h.newest = s
	}
	return limit
}

// ceiling returns how far the limit may rise. It leaves the level slowly, has doubled at
// the end of the hold, and rises ever faster from there.
func (h *hold) ceiling(now float64) float64 {
	return h.level * (1 + math.Pow((now-h.from)/h.length, 2))
}
