package adaptive

import (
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

// feed makes calls one after another, each as if the limit were in full use, and
// returns the mean limit and the share of refusals over the second half of them.
func feed(c *Controller, calls int, b backEnd) (limit, refused float64) {
	for i := range calls {
		running := max(math.Floor(c.limit), 1)
		o := Outcome{Start: c.Begin(running), Running: running, OthersWait: true}
		o.Took, o.Overloaded = b(o.Start.load)
		c.Observe(o)
		c.CapAt(1000)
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
		c := New(1)
		limit, refused := feed(&c, 40_000, refusesAbove(n))
		within(t, "limit", limit, 0.85*n, n+1)
		within(t, "refused", refused, 0.001, 0.04)
	}
}

func TestControllerFindsNewCapacity(t *testing.T) {
	c := New(1)
	feed(&c, 5000, refusesAbove(10))
	feed(&c, 700, refusesAbove(100))
	within(t, "limit", c.limit, 85, 105)
}

func TestControllerRisesOnlyWhileOthersWait(t *testing.T) {
	c := New(1)
	for range 100 {
		c.Observe(Outcome{Start: c.Begin(1), Running: 1, Took: usual})
	}
	within(t, "limit", c.limit, 1, 1)
}

func TestControllerIgnoresRefusalsThatComeAtAnyLoad(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	c := New(1)
	limit, _ := feed(&c, 20_000, func(load float64) (time.Duration, bool) { return usual, load > 50 || rng.Float64() < 0.2 })
	within(t, "limit", limit, 38, 51)
}

func TestControllerDoesNotTakeASlowRiseOfRefusalsForChance(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	c := New(45)
	_, refused := feed(&c, 6000, func(load float64) (time.Duration, bool) { return usual, rng.Float64() > 30/load })
	within(t, "refused", refused, 0, 0.15)
}

func TestRefusalsAtAMuchHigherLoadPutNoBlameOnALowOne(t *testing.T) {
	var r refusals
	number := 0.0
	start := func(load float64) Start {
		number++
		s := Start{number: number, load: load, x: math.Log(load)}
		r.begin(s, 2000)
		return s
	}
	for i := range 2000 {
		if s := start(100); i%4 > 0 {
			r.add(s, number, 2000)
		}
	}
	within(t, "blame at the high load", r.blame(start(100)), 0.1, 1)
	within(t, "blame at a low one", r.blame(start(2)), 0, 0)
}

func TestJustTooManyRefusalsGetAFirmBlame(t *testing.T) {
	r := refusals{trend: trend{n: 1000, meanY: maxByChance + 0.001}}
	within(t, "blame", r.blame(Start{}), 0.25, 1)
}

// beginAll starts that many calls at once.
func beginAll(c *Controller, calls int) (starts []Start) {
	for range calls {
		starts = append(starts, c.Begin(float64(calls)))
	}
	return starts
}

func TestRefusalsAtOneLoadTakeAQuarterOffAtMost(t *testing.T) {
	c := New(100)
	for _, s := range beginAll(&c, 100) {
		c.Observe(Outcome{Start: s, Running: 100, Overloaded: true})
	}
	within(t, "limit", c.limit, 75, 75)
}

func TestRefusalCountsAtTheLoadOfItsStart(t *testing.T) {
	c := New(100)
	for i, s := range beginAll(&c, 100) { // the load drains as they end
		c.Observe(Outcome{Start: s, Running: float64(100 - i), Overloaded: true})
	}
	within(t, "limit", c.limit, 75, 75)
}

func TestRefusalsAtOneLoadSlowTheRiseOnce(t *testing.T) {
	c := New(100)
	for _, s := range beginAll(&c, 100) {
		c.Observe(Outcome{Start: s, Running: 100, Overloaded: true})
	}
	within(t, "gain", c.gain, maxGain*gainAfterCut*gainAfterCut, maxGain*gainAfterCut)
}

func TestControllerSettlesFarBelowALimitOfOne(t *testing.T) {
	c := New(1)
	limit, refused := feed(&c, 4000, func(load float64) (time.Duration, bool) { return 5 * time.Millisecond, load > 0.02 })
	within(t, "limit", limit, 0.015, 0.025)
	within(t, "refused", refused, 0, 0.35)
}

func TestControllerSettlesAtASmallerCapacityAfterAnOutage(t *testing.T) {
	c := New(1)
	feed(&c, 3000, refusesAbove(200))
	feed(&c, 400, down)
	within(t, "limit in the outage", c.limit, 0, 1)
	_, refused := feed(&c, 4000, refusesAbove(10))
	within(t, "refused", refused, 0, 0.05)
}

func TestControllerBacksOffInAnOutageAndComesBack(t *testing.T) {
	c := New(1)
	feed(&c, 3000, refusesAbove(40))
	feed(&c, 100, down)
	within(t, "gap in the outage", c.Gap().Seconds(), 0.999, 1)
	feed(&c, 30, refusesAbove(40))
	within(t, "limit 30 calls later", c.limit, 30, 41)
	within(t, "gap then", c.Gap().Seconds(), 0.002, 0.003)
	feed(&c, spreadCalls, healthy)
	within(t, "gap once nothing is refused", c.Gap().Seconds(), 0, 0)
}

func TestGapsAreNoShorterThanATimerKeeps(t *testing.T) {
	c := New(1)
	feed(&c, 3000, refusesAbove(200))
	feed(&c, 17, down)
	within(t, "calls to spread", c.spreadFor, 1, math.Inf(1))
	within(t, "gap", c.Gap().Seconds(), 0, 0)
}

func TestControllerCutsWhenLoadMakesCallsSlower(t *testing.T) {
	c := New(1)
	limit, _ := feed(&c, 10_000, func(load float64) (time.Duration, bool) {
		return time.Duration(max(load/20, 1) * float64(usual)), false
	})
	within(t, "limit", limit, 18, 35)
}

func TestControllerIgnoresASlowdownAtTheSameLoad(t *testing.T) {
	c := New(1)
	feed(&c, 50_000, healthy)
	limit, _ := feed(&c, 5000, func(float64) (time.Duration, bool) { return 5 * usual, false })
	within(t, "limit", limit, 950, 1000.1)
}

func TestControllerIgnoresCacheHits(t *testing.T) {
	for _, hits := range []float64{0.35, 0.6, 0.9} {
		heldLow := 0.0
		for seed := range uint64(100) {
			rng := rand.New(rand.NewPCG(seed, 0))
			c := New(1)
			limit, _ := feed(&c, 1000, func(float64) (time.Duration, bool) {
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
	c := New(200)
	for load := 10.0; load < 200; load++ {
		c.Observe(Outcome{Start: c.Begin(10), Running: load, Took: time.Duration(load) * usual, OthersWait: true})
	}
	within(t, "limit", c.limit, 1, 50)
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
		c, refusals := New(1), rng.Float64()
		load := func() float64 {
			return []float64{1, max(math.Floor(c.limit), 1), 1 + 50*rng.Float64(), 1e18}[rng.IntN(4)]
		}
		for range 2000 {
			c.Observe(Outcome{
				Start: c.Begin(load()), Running: load(),
				Took:       []time.Duration{0, 1, usual, math.MaxInt64}[rng.IntN(4)],
				Overloaded: rng.Float64() < refusals,
				OthersWait: rng.IntN(2) == 0,
			})
			c.CapAt(1000)
			if !(0 < c.limit && c.limit <= 1000) || c.Gap() < 0 || c.Gap() > time.Second {
				t.Fatalf("seed %d: limit %v, gap %v", seed, c.limit, c.Gap())
			}
		}
	}
}
