package stream_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/stream"
)

// A parcel holds the numbers of some jobs, so that Chunk can stand anywhere in a chain.
type parcel = []int

// A chain is a random sequence of stages, stops and hand-written sources.
type chain struct {
	t          *testing.T
	rng        *rand.Rand
	src        stream.Source[parcel]
	links      []string
	outOfReach bool // a source in it derives a context, so the stop may cancel a stage
	swallows   bool
	bad        int // the job that fails, if there is one of that number
	failed     atomic.Bool
}

func (c *chain) add(name string, src stream.Source[parcel]) {
	c.src, c.links = src, append(c.links, name)
}

// moment returns one of a few times, so that many things happen at once.
func (c *chain) moment(most int) time.Duration {
	return time.Duration(c.rng.IntN(most+1)) * time.Second
}

func (c *chain) addUntil() {
	at := c.moment(12)
	stop := after(c.t, at)
	if c.rng.IntN(2) == 0 {
		ctx, cancel := context.WithCancel(c.t.Context())
		time.AfterFunc(at, cancel)
		stop = ctx
	}
	c.add(fmt.Sprint("Until ", at), c.src.Until(stop))
}

func (c *chain) addStage() {
	limit, unit := 1+c.rng.IntN(3), c.moment(1)
	opts := []stream.Option{stream.WithWindow(c.rng.IntN(5))}
	if c.rng.IntN(2) == 0 {
		opts = append(opts, stream.Unordered())
	}
	key := func(p parcel) int { return p[0] % 3 }
	work := func(ctx context.Context, p parcel) (parcel, error) {
		err := tk.Sleep(ctx, time.Duration(p[0]%4)*unit)
		if err == nil && p[0] == c.bad {
			c.failed.Store(true)
			err = tk.ErrBoom
		}
		return p, err
	}
	unpack := func(_ context.Context, r stream.Result[parcel, parcel]) (parcel, error) { return r.Value, r.Err }
	merge := func(_ context.Context, group []parcel) (parcel, error) { return slices.Concat(group...), nil }
	switch c.rng.IntN(5) {
	case 0:
		c.add("Map", stream.Map(limit, c.src, work, opts...))
	case 1:
		c.add("MapByKey", stream.MapByKey(limit, c.src, key, work, opts...))
	case 2:
		c.add("TryMap", stream.Map(1, stream.TryMap(limit, c.src, work, opts...), unpack))
	case 3:
		c.add("TryMapByKey", stream.Map(1, stream.TryMapByKey(limit, c.src, key, work, opts...), unpack))
	case 4:
		c.add("Chunk", stream.Map(1, stream.Chunk(c.src, limit, c.moment(2)), merge))
	}
}

// addHandWritten adds a source that may swallow an error only if an Until is still to come.
// Behind the last one, the error that it swallowed could be the very news of a loss.
func (c *chain) addHandWritten(maySwallow bool) {
	src := c.src
	type name struct{}
	kinds := 3
	if maySwallow {
		kinds = 5
	}
	kind := c.rng.IntN(kinds)
	c.outOfReach = c.outOfReach || kind == 1 || kind == 3
	c.swallows = c.swallows || kind >= 3
	switch kind {
	case 0:
		c.add("passes its context on", func(ctx context.Context, yield func(parcel) bool) error {
			return src(ctx, func(p parcel) bool { return yield(p) })
		})
	case 1:
		c.add("derives a context", func(ctx context.Context, yield func(parcel) bool) error {
			return src(context.WithValue(ctx, name{}, 1), yield)
		})
	case 2:
		c.add("loops", looping(src))
	case 3:
		c.add("derives a context and swallows the error", func(ctx context.Context, yield func(parcel) bool) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			src(ctx, yield)
			return nil
		})
	case 4:
		c.add("loops and swallows the error", func(ctx context.Context, yield func(parcel) bool) error {
			for p, err := range src.All(ctx) {
				if err != nil || !yield(p) {
					break
				}
			}
			return nil
		})
	}
}

func TestRandomChainsLoseNothingInSilence(t *testing.T) {
	defer tk.OneThreadUnderRace()()
	const jobs = 24
	stoppedHalfway, toldOfALoss, failed := 0, 0, 0
	for seed := range uint64(4000) {
		synctest.Test(t, func(t *testing.T) {
			ch := make(chan parcel, jobs)
			for i := range jobs {
				ch <- parcel{i}
			}
			c := &chain{t: t, rng: rand.New(rand.NewPCG(seed, 1)), src: stream.FromChan(ch), bad: -1}
			links := 1 + c.rng.IntN(6)
			untilAt := c.rng.IntN(links)
			for i := range links {
				switch kind := c.rng.IntN(6); {
				case i == untilAt || kind == 0:
					c.addUntil()
				case kind <= 2 && seed%2 == 1:
					c.addHandWritten(i < untilAt)
				default:
					c.addStage()
				}
			}

			// An error that a source swallows before the stop is its own affair.
			if !c.swallows && seed%4 >= 2 {
				c.bad = c.rng.IntN(jobs / 2)
			}

			var got []int
			var err error
			pause := c.moment(1)
			for p, last := range c.src.All(t.Context()) {
				got, err = append(got, p...), last
				time.Sleep(pause)
			}

			slices.Sort(got)
			taken := jobs - len(ch)
			if err == nil && !slices.Equal(got, batch.Range(taken)) || err != nil && !c.outOfReach && !c.failed.Load() {
				t.Fatalf("seed %d: %s: took %d jobs, and gave %v, %v", seed, strings.Join(c.links, ", "), taken, got, err)
			}
			if c.failed.Load() {
				tk.NotEqual(t, "error after a failure", err, nil)
				failed++
			} else if err != nil {
				tk.Contains(t, err.Error(), "dropped items", "Until")
				toldOfALoss++
			} else if 0 < taken && taken < jobs {
				stoppedHalfway++
			}
		})
	}
	tk.AtLeast(t, "chains that stopped halfway", stoppedHalfway, 500)
	tk.AtLeast(t, "chains that told of a loss", toldOfALoss, 50)
	tk.AtLeast(t, "chains that failed", failed, 200)
}
