package adaptive

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

const usual = 100 * time.Millisecond

// A backEnd answers a call that is made at that load.
type backEnd func(load float64) (took time.Duration, refused bool)

func healthy(float64) (time.Duration, bool) { return usual, false }
func down(float64) (time.Duration, bool)    { return usual, true }

func refusesAbove(n float64) backEnd {
	return func(load float64) (time.Duration, bool) { return usual, math.Floor(load) > n }
}

// A rig is a controller and its clock.
type rig struct {
	Controller
	now time.Duration
}

// newRig starts the clock below 0, as a test's fake one may.
func newRig(limit float64) *rig { return &rig{New(limit), -24 * time.Hour} }

// feed makes calls one after another, each as if the limit were in full use, and
// returns the mean limit and the share of refusals over the second half of them.
func feed(c *rig, calls int, b backEnd) (limit, refused float64) {
	for i := range calls {
		o := Outcome{Start: c.Begin(max(math.Floor(c.limit), 1), c.now), OthersWait: true}
		gap := c.Gap()
		took, overloaded := b(o.Start.load)
		o.Now, o.Overloaded = c.now+took, overloaded
		c.Observe(o)
		c.CapAt(1000)
		c.now += max(min(gap, c.Gap()), time.Duration(float64(took)/max(c.limit, 1)))
		if i >= calls/2 {
			limit += c.limit / float64(calls/2)
			if o.Overloaded {
				refused += 1 / float64(calls/2)
			}
		}
	}
	return limit, refused
}

func within(t *testing.T, what string, got, low, high float64) {
	t.Helper()
	if !(low <= got && got <= high) {
		t.Errorf("%s = %.3g, want %v to %v", what, got, low, high)
	}
}

func TestControllerSettlesAtTheCapacity(t *testing.T) {
	for _, n := range []float64{2, 10, 200} {
		c := newRig(1)
		limit, refused := feed(c, 40_000, refusesAbove(n))
		within(t, "limit", limit, 0.85*n, n+1)
		within(t, "refused", refused, 0.001, 0.04)
	}
}

func TestControllerFindsNewCapacity(t *testing.T) {
	c := newRig(1)
	feed(c, 5000, refusesAbove(10))
	feed(c, 700, refusesAbove(100))
	within(t, "limit", c.limit, 85, 105)
}

func TestControllerRisesOnlyWhileOthersWait(t *testing.T) {
	c := newRig(1)
	for range 100 {
		c.Observe(Outcome{Start: c.Begin(1, 0), Now: usual})
	}
	within(t, "limit", c.limit, 1, 1)
}

func TestControllerIgnoresRefusalsThatComeAtAnyLoad(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	c := newRig(1)
	limit, _ := feed(c, 20_000, func(load float64) (time.Duration, bool) { return usual, load > 50 || rng.Float64() < 0.2 })
	within(t, "limit", limit, 38, 51)
}

func TestControllerDoesNotTakeASlowRiseOfRefusalsForChance(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	c := newRig(45)
	_, refused := feed(c, 6000, func(load float64) (time.Duration, bool) { return usual, rng.Float64() > 30/load })
	within(t, "refused", refused, 0, 0.15)
}

func TestRefusalsAtAMuchHigherLoadPutNoBlameOnALowOne(t *testing.T) {
	var r refusals
	number := 0.0
	start := func(load float64) Start {
		number++
		return r.begin(Start{number: number, load: load, x: math.Log(load)}, load, 2000)
	}
	for i := range 2000 {
		if s := start(100); i%3 > 0 {
			r.add(s, number, 2000)
		}
	}
	within(t, "blame at the high load", r.blame(start(100), false), 0.1, 1)
	within(t, "blame at a low one, while most are still refused", r.blame(start(50), false), 0.1, 1)
	for range 20 {
		start(2)
	}
	within(t, "blame at a low one", r.blame(start(2), false), 0, 0)
}

func TestRefusalsAtASteadyLoadGetAFirmBlame(t *testing.T) {
	for _, c := range []struct{ share, xx, want float64 }{
		{share: maxUntested - 0.001, xx: 0, want: 0},
		{share: maxUntested + 0.001, xx: 0, want: firmBlame},
		{share: maxByChance - 0.001, xx: 1000, want: 0},
		{share: maxByChance + 0.001, xx: 1000, want: firmBlame},
	} {
		r := refusals{byLoad: trend{n: 1000, meanY: c.share, xx: c.xx}, recent: c.share}
		within(t, fmt.Sprintf("blame at %+v", c), max(r.blame(Start{}, false), 0), c.want, c.want)
	}
}

// beginAll starts that many calls at once.
func beginAll(c *rig, calls int) (starts []Start) {
	for range calls {
		starts = append(starts, c.Begin(float64(calls), c.now))
	}
	return starts
}

func TestRefusalsAtOneLoadTakeAQuarterOffAtMost(t *testing.T) {
	c := newRig(100)
	for _, s := range beginAll(c, 100) {
		c.Observe(Outcome{Start: s, Now: c.now, Overloaded: true})
	}
	within(t, "limit", c.limit, 75, 75)
}

func TestRefusalsAtOneLoadSlowTheRiseOnce(t *testing.T) {
	c := newRig(100)
	for _, s := range beginAll(c, 100) {
		c.Observe(Outcome{Start: s, Now: c.now, Overloaded: true})
	}
	within(t, "gain", c.gain, maxGain*gainAfterCut, maxGain*math.Pow(gainAfterCut, firmBlame))
}

func TestControllerSettlesFarBelowALimitOfOne(t *testing.T) {
	c := newRig(1)
	limit, refused := feed(c, 4000, func(load float64) (time.Duration, bool) { return 5 * time.Millisecond, load > 0.02 })
	within(t, "limit", limit, 0.015, 0.025)
	within(t, "refused", refused, 0, 0.35)
}

func TestControllerSettlesAtASmallerCapacityAfterAnOutage(t *testing.T) {
	c := newRig(1)
	feed(c, 3000, refusesAbove(200))
	feed(c, 400, down)
	within(t, "limit in the outage", c.limit, 0, 1)
	_, refused := feed(c, 4000, refusesAbove(10))
	within(t, "refused", refused, 0, 0.05)
}

// feedFor is feed for a time.
func feedFor(c *rig, d time.Duration, b backEnd) {
	for end := c.now + d; c.now < end; {
		feed(c, 1, b)
	}
}

func TestControllerComesBackFromAnOutageToTheMeanLoadServed(t *testing.T) {
	for _, c := range []struct {
		healthy   time.Duration
		low, high float64
	}{{time.Second, 0.3, 1}, {time.Minute, 15, 25}, {20 * time.Minute, 30, 41}} {
		r := newRig(1)
		feedFor(r, c.healthy, refusesAbove(40))
		feedFor(r, 59*time.Second, down)
		within(t, "gap in the outage", r.Gap().Seconds(), 5, maxGapInBacklog)
		feedFor(r, 20*time.Second, refusesAbove(40))
		within(t, fmt.Sprint("limit soon after, with a healthy time of ", c.healthy), r.limit, c.low, c.high)
		feedFor(r, 20*time.Minute, refusesAbove(40))
		within(t, "limit long after", r.limit, 30, 42)
		feed(r, spreadCalls, healthy)
		within(t, "gap once nothing is refused", r.Gap().Seconds(), 0, 0)
	}
}

func TestRoomForAStallIsTakenBack(t *testing.T) {
	c := newRig(1)
	long := c.Begin(1, 0)
	c.Stalled(2)
	c.Observe(Outcome{Start: c.Begin(2, 0), Now: usual})
	within(t, "limit while the long call runs", c.Limit(), 2, 2)
	c.Observe(Outcome{Start: long, Now: time.Hour})
	within(t, "limit after it", c.Limit(), 1, 1)
}

func TestNoStallIsDueBeforeACallCouldHangAgain(t *testing.T) {
	c := newRig(8)
	feed(c, 10, healthy)
	c.Observe(Outcome{Start: c.Begin(8, c.now), Now: c.now + time.Minute, Overloaded: true})
	within(t, "patience", c.Patience().Seconds(), 60, 600)
}

func TestGapsAreNoShorterThanATimerKeeps(t *testing.T) {
	c := newRig(200)
	feed(c, 1, healthy)
	c.spreadFor = spreadCalls
	within(t, "gap", c.Gap().Seconds(), 0, 0)
	c.limit = 50
	within(t, "gap at a lower limit", c.Gap().Seconds(), 0.001, 0.002)
}

func TestControllerCutsWhenLoadMakesCallsSlower(t *testing.T) {
	c := newRig(1)
	limit, _ := feed(c, 10_000, func(load float64) (time.Duration, bool) {
		return time.Duration(max(load/20, 1) * float64(usual)), false
	})
	within(t, "limit", limit, 18, 35)
}

func TestControllerIgnoresASlowdownAtTheSameLoad(t *testing.T) {
	c := newRig(1)
	feed(c, 50_000, healthy)
	limit, _ := feed(c, 5000, func(float64) (time.Duration, bool) { return 5 * usual, false })
	within(t, "limit", limit, 950, 1000.1)
}

func TestControllerIgnoresCacheHits(t *testing.T) {
	for _, hits := range []float64{0.35, 0.6, 0.9} {
		heldLow := 0.0
		for seed := range uint64(100) {
			rng := rand.New(rand.NewPCG(seed, 0))
			c := newRig(1)
			limit, _ := feed(c, 1000, func(float64) (time.Duration, bool) {
				if rng.Float64() < hits {
					return time.Millisecond, false
				}
				return usual, false
			})
			if limit < 32 {
				heldLow++
			}
		}
		within(t, "runs of 100 that were held below 32", heldLow, 0, 2)
	}
}

// A lock that is not fair lets some calls through at once and keeps others for long.
// While the limit rises, the slow ones that end are those that began at a low load.
func TestSlowCallsCountAtTheLoadThatTheyMet(t *testing.T) {
	c := newRig(10)
	for range 200 {
		c.Observe(Outcome{Start: c.Begin(10, 0), Now: time.Duration(c.limit * float64(usual)), OthersWait: true})
	}
	slope, _ := c.latency.trend.slope()
	within(t, "slope of the latency", slope, maxLatencySlope, 3)
}

func rises(t trend, least float64) bool {
	slope, stdErr := t.slope()
	return slope > max(least, 2*stdErr)
}

func TestTrendRisesOnlyForAClearSlope(t *testing.T) {
	for _, c := range []struct {
		name         string
		points       int
		slope, noise float64
		want         bool
	}{
		{"steep", 200, 1, 0.3, true},
		{"too shallow", 200, 0.4, 0.01, false},
		{"falling", 200, -1, 0.3, false},
		{"lost in noise", 200, 1, 30, false},
		{"two points", 2, 1, 0, false},
	} {
		var line trend
		for i := range c.points {
			x, sign := float64(i%2), float64(i/2%2*2-1)
			line.add(x, c.slope*x+sign*c.noise, 1000)
		}
		if got := rises(line, 0.5); got != c.want {
			t.Errorf("%s: rises = %v", c.name, got)
		}
	}
}

func TestTrendFindsNoSlopeInRounding(t *testing.T) {
	for _, x := range []float64{1.1, 2.3, 6.9} {
		var line trend
		line.add(0, 0, 1000)
		for range 200_000 {
			line.add(x, 0, 1000)
		}
		for i := range 1000 {
			if line.add(x, 2, 1000); rises(line, 0.5) {
				t.Fatalf("x = %v: rises after %d higher points", x, i+1)
			}
		}
	}
}

func TestControllerStaysInBoundsOnAnyInput(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		c, refusals := newRig(1), rng.Float64()
		load := func() float64 {
			return []float64{1, max(math.Floor(c.limit), 1), 1 + 50*rng.Float64(), 1e18}[rng.IntN(4)]
		}
		for range 2000 {
			s := c.Begin(load(), c.now)
			c.now += []time.Duration{0, 1, usual, 1000 * time.Hour}[rng.IntN(4)]
			c.Observe(Outcome{
				Start: s, Now: c.now,
				Overloaded: rng.Float64() < refusals,
				OthersWait: rng.IntN(2) == 0,
			})
			c.CapAt(1000)
			if !(0 < c.limit && c.limit <= 1000) || c.Gap() < 0 || c.Gap() > maxGapInBacklog*time.Second || c.Patience() <= 0 {
				t.Fatalf("seed %d: limit %v, gap %v", seed, c.limit, c.Gap())
			}
		}
	}
}
