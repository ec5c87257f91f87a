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
	return func(load float64) (time.Duration, bool) { return usual, load > n }
}

// feed makes calls one after another, each as if the limit were in full use, and
// returns the mean limit and the share of refusals over the second half of them.
func feed(c *Controller, calls int, b backEnd) (limit, refused float64) {
	for i := range calls {
		o := Outcome{Load: max(math.Floor(c.limit), 1), OthersWait: true}
		o.Took, o.Overloaded = b(o.Load)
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
		c := New()
		limit, refused := feed(&c, 10_000, refusesAbove(n))
		within(t, "limit", limit, 0.85*n, n+1)
		within(t, "refused", refused, 0.001, 0.04)
	}
}

func TestControllerRisesOnlyWhileOthersWait(t *testing.T) {
	c := New()
	for range 100 {
		c.Observe(Outcome{Load: 1, Took: usual})
	}
	within(t, "limit", c.limit, 1, 1)
}

func TestControllerIgnoresRefusalsThatComeAtAnyLoad(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	c := New()
	limit, _ := feed(&c, 20_000, func(load float64) (time.Duration, bool) { return usual, load > 50 || rng.Float64() < 0.2 })
	within(t, "limit", limit, 38, 51)
}

func TestControllerDoesNotTakeASlowRiseOfRefusalsForChance(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	c := New()
	c.limit, c.edge, c.gain, c.background = 45, 45, minGain, maxBackground
	_, refused := feed(&c, 6000, func(load float64) (time.Duration, bool) { return usual, rng.Float64() > 30/load })
	within(t, "refused", refused, 0, 0.15)
}

func TestRefusalsAtOneLoadHalveTheLimitAtMost(t *testing.T) {
	c := New()
	c.limit = 100
	for range 100 {
		c.Observe(Outcome{Load: 100, Overloaded: true})
	}
	within(t, "limit", c.limit, 50, 50)
}

func TestControllerBacksOffInAnOutageAndComesBack(t *testing.T) {
	c := New()
	feed(&c, 3000, refusesAbove(40))
	within(t, "gap before", c.Gap().Seconds(), 0, 0)
	feed(&c, 100, down)
	within(t, "gap in the outage", c.Gap().Seconds(), 0.999, 1)
	feed(&c, 100, refusesAbove(40))
	within(t, "limit 100 calls later", c.limit, 20, 41)
}

func TestControllerCutsWhenLoadMakesCallsSlower(t *testing.T) {
	c := New()
	limit, _ := feed(&c, 10_000, func(load float64) (time.Duration, bool) {
		return time.Duration(max(load/20, 1) * float64(usual)), false
	})
	within(t, "limit", limit, 20, 35)
}

func TestControllerUndoesACutThatDoesNotHelp(t *testing.T) {
	c := New()
	feed(&c, 5000, healthy)
	within(t, "limit before", c.limit, 1000, 1000)
	slow := func(float64) (time.Duration, bool) { return 5 * usual, false }
	lowest := c.limit
	for range 1500 {
		feed(&c, 1, slow)
		lowest = min(lowest, c.limit)
	}
	within(t, "limit on trial", lowest, 300, 770)
	within(t, "limit after", c.limit, 1000, 1000)
}

func TestControllerStaysInBoundsOnAnyInput(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		c, refusals := New(), rng.Float64()
		for range 2000 {
			c.Observe(Outcome{
				Load:       []float64{1, max(math.Floor(c.limit), 1), 1 + 50*rng.Float64(), 1e18}[rng.IntN(4)],
				Took:       []time.Duration{0, 1, usual, math.MaxInt64}[rng.IntN(4)],
				Overloaded: rng.Float64() < refusals,
				OthersWait: rng.IntN(2) == 0,
			})
			c.CapAt(1000)
			if !(0 < c.limit && c.limit <= 1000) || c.Gap() < 0 || c.Gap() > time.Second+time.Millisecond {
				t.Fatalf("seed %d: limit %v, gap %v", seed, c.limit, c.Gap())
			}
		}
	}
}
