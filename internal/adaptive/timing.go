package adaptive

import "time"

const (
	spreadShare = 0.86   // of the even gap, so that a late start can be made up for
	cheapGap    = 0.0025 // below this, late timers waste too much to begin gaps
	spreadCalls = 200    // successes until it is tried without, as gaps leave slots idle

	guessedTime = 0.01  // the usual latency until a call succeeds
	recentCalls = 20    // over which the usual latency is averaged
	maxOutlier  = 4     // a call this many times slower or quicker than usual is of another kind
	minTime     = 0.001 // timers keep no shorter gap, and a shorter latency is noise

	// Gaps are short, so that the end of an outage is soon noticed. But one in the middle of
	// a backlog may be a quota of a minute, and each try costs the oldest item a retry.
	maxGap, maxGapInBacklog = 1, 15

	stallRounds                    = 4            // without an outcome, until one more call is let in
	firstStall, minStall, maxStall = 2, 0.1, 3600 // the first is for when no latency is known
)

// timing says when calls may start. A back end may refuse calls only because they start
// close together, so after a cut for a refusal there are gaps for a while. The same gaps
// make a limit below 1.
type timing struct {
	successes, usualTime, lastTime float64 // the times are those of successes
	spreadFor, longestGap          float64 // the first counts the successes to come that have gaps

	// A stall is only a guess that the calls which run are very long ones. So the room
	// that it makes is taken back at a cut, or when one of those calls ends.
	patience, room, stalledAt float64 // the room is in calls, and was made after that many starts
}

var firstTiming = timing{usualTime: guessedTime, lastTime: guessedTime, longestGap: maxGap, patience: firstStall}

func (t *timing) observe(o Outcome, took float64) {
	if o.Start.number <= t.stalledAt {
		t.room = 0
	}
	if o.Overloaded { // calls that hang must not bring on more of them
		t.patience = max(stallRounds*max(t.usualTime, took), minStall, firstStall*(1-t.successes))
		return
	}
	if t.successes++; t.successes == 1 {
		t.usualTime = took
	}
	t.usualTime += (min(took, maxOutlier*t.usualTime) - t.usualTime) / min(t.successes, recentCalls)
	t.lastTime, t.spreadFor, t.longestGap = took, max(t.spreadFor-1, 0), maxGap
	t.patience = max(stallRounds*t.usualTime, minStall)
}

// Gap returns how long after one start the next may come.
func (c *Controller) Gap() time.Duration {
	if gap := c.spreadTime() / c.limit; c.spreads() && gap >= minTime {
		return duration(min(gap, c.longestGap))
	}
	return 0
}

func (c *Controller) spreads() bool { return c.spreadFor > 0 || c.limit < 1 }

// spreadTime returns the time over which a limit's worth of starts are spread. One quick
// call shortens it, so that gaps which suited slow calls end with them.
func (t *timing) spreadTime() float64 { return spreadShare * min(t.usualTime, maxOutlier*t.lastTime) }

// Patience returns how long a call may wait without any outcome, until Stalled is due.
func (c *Controller) Patience() time.Duration { return duration(min(c.patience, maxStall)) }

// Stalled makes room for n calls, and doubles the wait until the next time.
func (c *Controller) Stalled(n float64) { c.room, c.stalledAt, c.patience = n, c.starts, 2*c.patience }

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
