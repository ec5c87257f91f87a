package sim

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	usualLatency   = 100 * time.Millisecond
	refusalLatency = 10 * time.Millisecond
)

var errRefused = errors.New("503")

// A server is one run of a back end. Its mutex is held while a kind's functions run.
type server struct {
	kind
	n     float64       // the usual capacity, in calls at once
	span  time.Duration // what the run would take at that capacity
	start time.Time
	slots chan struct{} // for the kinds that queue

	mu     sync.Mutex
	rng    *rand.Rand
	busy   float64
	tokens float64
	filled time.Duration // when tokens were last added
}

// A kind is a way for a back end to behave. The zero kind refuses above N.
type kind struct {
	name     string
	capacity func(*server) float64 // as a multiple of N
	refuses  func(*server) bool    // beside the calls above its capacity
	slowdown func(*server) float64 // the factor on a call's latency
	queues   bool                  // calls above N wait for a slot
	timeout  time.Duration         // the client's
	clients  int                   // further ones, each with its own limiter
	refusal  time.Duration         // added to the time that a refusal takes
}

var usualKinds = []kind{
	{name: "refuses above N"},
	{name: "queues until a timeout of 1 s", queues: true, timeout: time.Second},
	{name: "token bucket", capacity: unbounded, refuses: func(s *server) bool {
		now := time.Since(s.start)
		s.tokens, s.filled = min(s.tokens+s.n*float64(now-s.filled)/float64(usualLatency), s.n), now
		return !s.takeToken()
	}},
	{name: "slower for all above N", capacity: unbounded, slowdown: func(s *server) float64 { return math.Pow(max(s.busy/s.n, 1), 1.5) }},
	shifting,
	{name: "heavy-tailed latency", slowdown: func(s *server) float64 { return logNormal(s.rng, 1) }},
	{name: "2% refused at any load", refuses: byChance(0.02)},
	{name: "four clients", clients: 3},
}

var shifting = kind{name: "capacity falls to a quarter", capacity: func(s *server) float64 { return s.during(0.3, 1.1, 0.25) }}

var harderKinds = []kind{
	{name: "10% refused at any load", refuses: byChance(0.1)},
	{name: "20% refused at any load", refuses: byChance(0.2)},
	{name: "three times slower for a while", slowdown: func(s *server) float64 { return s.during(0.3, 1.2, 3) }},
	{name: "outage", capacity: func(s *server) float64 { return s.during(0.3, 0.8, 0) }},
	{name: "quota for each 2 s", capacity: unbounded, refuses: func(s *server) bool {
		const window = 2 * time.Second
		if now := time.Since(s.start); now >= s.filled {
			s.tokens, s.filled = s.n*float64(window/usualLatency), now.Truncate(window)+window
		}
		return !s.takeToken()
	}},
	{name: "queues with no timeout", queues: true},
	{name: "cold start", capacity: func(s *server) float64 { return min(max(3*s.progress(), 1/s.n), 1) }},
}

var slowRefusalKinds = []kind{
	{name: "takes 100 ms to refuse", refusal: 90 * time.Millisecond},
	{name: "takes 300 ms to refuse", refusal: 290 * time.Millisecond},
}

var otherKinds = []kind{
	{name: "refuses more and more above N", capacity: unbounded, refuses: func(s *server) bool { return s.rng.Float64() < (s.busy+1)/s.n-1 }},
	{name: "capacity swings by half", capacity: func(s *server) float64 { return 0.75 + math.Cos(20*s.progress())/4 }},
	{name: "half the calls hit a cache", slowdown: func(s *server) float64 { return []float64{0.05, 1.95}[s.rng.IntN(2)] }},
	{name: "stalls for 0.5 s in each 5 s", slowdown: func(s *server) float64 {
		return 1 + float64(max(time.Since(s.start)%(5*time.Second)-4500*time.Millisecond, 0)/usualLatency)
	}},
	{name: "slower above N, refuses above 3 N", capacity: func(*server) float64 { return 3 }, slowdown: func(s *server) float64 { return max(s.busy/s.n, 1) }},
}

// nginxKinds do what a real nginx does, and no kind above.
var nginxKinds = []kind{
	{name: "rate limit with no burst", capacity: unbounded, refuses: func(s *server) bool {
		now := time.Since(s.start)
		if now < s.filled {
			return true
		}
		s.filled = now + usualLatency/time.Duration(s.n)
		return false
	}},
	{name: "35% of the calls take 1 ms", slowdown: cacheHits(0.35)},
	{name: "90% of the calls take 1 ms", slowdown: cacheHits(0.9)},
}

func cacheHits(share float64) func(*server) float64 {
	return func(s *server) float64 {
		if s.rng.Float64() < share {
			return 0.01
		}
		return 1
	}
}

func unbounded(*server) float64 { return math.Inf(1) }

func byChance(p float64) func(*server) bool {
	return func(s *server) bool { return s.rng.Float64() < p }
}

// logNormal returns a factor with a mean of 1.
func logNormal(rng *rand.Rand, sigma float64) float64 {
	return math.Exp(sigma*rng.NormFloat64() - sigma*sigma/2)
}

func newServer(k kind, n, items int, seed uint64) *server {
	return &server{
		kind: k, n: float64(n), span: usualLatency * time.Duration(items) / time.Duration(n), start: time.Now(),
		slots: make(chan struct{}, n), rng: rand.New(rand.NewPCG(seed, uint64(n))), tokens: float64(n),
	}
}

func (s *server) progress() float64 { return float64(time.Since(s.start)) / float64(s.span) }

// during returns value between those points of the run, and otherwise 1.
func (s *server) during(from, to, value float64) float64 {
	if p := s.progress(); from <= p && p < to {
		return value
	}
	return 1
}

func (s *server) takeToken() (ok bool) {
	if ok = s.tokens >= 1; ok {
		s.tokens--
	}
	return ok
}

func (s *server) capacityNow() float64 {
	if s.capacity == nil {
		return s.n
	}
	return s.n * s.capacity(s)
}

// serve is one request. A call that times out has used the server for nothing.
func (s *server) serve(ctx context.Context) error {
	if s.timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, s.timeout)
		defer cancel()
	}
	if s.queues {
		select {
		case s.slots <- struct{}{}:
			defer func() { <-s.slots }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	latency, ok := s.admit()
	if !ok {
		time.Sleep(refusalLatency + s.refusal)
		return errRefused
	}
	time.Sleep(latency)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy--
	return ctx.Err()
}

func (s *server) admit() (latency time.Duration, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy+1 > s.capacityNow() || s.refuses != nil && s.refuses(s) {
		return 0, false
	}
	s.busy++
	factor := logNormal(s.rng, 0.3)
	if s.slowdown != nil {
		factor *= s.slowdown(s)
	}
	return time.Duration(factor * float64(usualLatency)), true
}
