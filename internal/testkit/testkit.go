// Package testkit holds what the tests of this module share.
package testkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/batch/batch"
)

// ErrBoom is an error that only the tests produce.
var ErrBoom = errors.New("boom")

// Broken is an error whose methods panic.
var Broken error = (*fs.PathError)(nil)

// Ouroboros is an error that wraps itself.
type Ouroboros struct{}

func (Ouroboros) Error() string   { return "ouroboros" }
func (o Ouroboros) Unwrap() error { return o }

// Hydra is an error that lists itself twice. It cannot be compared.
type Hydra []int

func (Hydra) Error() string     { return "hydra" }
func (h Hydra) Unwrap() []error { return []error{h, h} }

// Counted is an error that counts how often it is looked into.
type Counted struct{ Looks atomic.Int64 }

func (*Counted) Error() string   { return "counted" }
func (c *Counted) Unwrap() error { c.Looks.Add(1); return nil }

// BigError returns the error of a run in which n items failed, and a function
// that tells how often their errors have been looked into since.
func BigError(t testing.TB, n int) (looks func() int64, err error) {
	leaf := new(Counted)
	err = batch.ForEach(t.Context(), 1, batch.Range(n), func(context.Context, int) error { return leaf }, batch.ContinueOnError())
	leaf.Looks.Store(0)
	return leaf.Looks.Load, err
}

// Opaque is an error that shows the one inside it only through As, as some
// joins do.
type Opaque struct{ Inner error }

func (Opaque) Error() string        { return "opaque" }
func (o Opaque) As(target any) bool { return errors.As(o.Inner, target) }

// A Multierror has the methods of a join of hashicorp/go-multierror.
type Multierror []error

func (Multierror) Error() string            { return "multierror" }
func (m Multierror) WrappedErrors() []error { return m }
func (m Multierror) ErrorOrNil() error      { return m }
func (m Multierror) Unwrap() error          { return chain(m) }

type chain []error

func (chain) Error() string          { return "chain" }
func (c chain) Is(target error) bool { return errors.Is(c[0], target) }
func (c chain) Unwrap() error {
	if len(c) == 1 {
		return nil
	}
	return c[1:]
}

// A Multierr has the methods of a join of uber-go/multierr, before version 1.10.
type Multierr []error

func (Multierr) Error() string          { return "multierr" }
func (m Multierr) Errors() []error      { return m }
func (m Multierr) Is(target error) bool { return errors.Is(errors.Join(m...), target) }

// Joins are the ways in which programs put two errors into one.
var Joins = map[string]func(a, b error) error{
	"errors.Join": func(a, b error) error { return errors.Join(a, b) },
	"two %w":      func(a, b error) error { return fmt.Errorf("%w; close: %w", a, b) },
	"wrapped":     func(a, b error) error { return fmt.Errorf("read: %w", errors.Join(a, b)) },
	"hashicorp":   func(a, b error) error { return Multierror{a, b} },
	"uber":        func(a, b error) error { return Multierr{a, b} },
}

// Bubble runs f as a subtest on a fake clock.
func Bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// OneThreadUnderRace is for a test with thousands of bubbles. On two threads, their timers
// can crash the race detector itself.
func OneThreadUnderRace() (restore func()) {
	before := runtime.GOMAXPROCS(0)
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		runtime.GOMAXPROCS(1)
	}
	return func() { runtime.GOMAXPROCS(before) }
}

// Sleep waits for d, or returns the error of ctx as soon as that is done.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Jitter gives up the processor a random, small number of times.
func Jitter(rng *rand.Rand) {
	for range rng.IntN(4) {
		runtime.Gosched()
	}
}

// Goroutine returns the number of the calling goroutine.
func Goroutine() string {
	buf := make([]byte, 64)
	return strings.Fields(string(buf[:runtime.Stack(buf, false)]))[1]
}

// Recovered calls f and returns what it panicked with, or nil.
func Recovered(f func()) (value any) {
	defer func() { value = recover() }()
	f()
	return nil
}

// LiveHeap returns the number of bytes that survive a collection.
func LiveHeap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// Equal fails the test unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

// NotEqual fails the test if got is unwanted.
func NotEqual[T comparable](t testing.TB, what string, got, unwanted T) {
	t.Helper()
	if got == unwanted {
		t.Errorf("%s = %v, want anything else", what, got)
	}
}

// EqualSlices fails the test unless got is want, and shows where they begin to differ.
func EqualSlices[T comparable](t testing.TB, what string, got, want []T) {
	t.Helper()
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	if i < max(len(got), len(want)) {
		t.Errorf("%s[%d:] begins %v, want %v", what, i, got[i:min(i+5, len(got))], want[i:min(i+5, len(want))])
	}
}

// Collected fails the test if what p points to is still live.
func Collected[T any](t testing.TB, what string, p weak.Pointer[T]) {
	t.Helper()
	if p.Value() != nil {
		t.Errorf("%s is still live", what)
	}
}

// AtMost fails the test if got is above most.
func AtMost[T cmp.Ordered](t testing.TB, what string, got, most T) {
	t.Helper()
	if got > most {
		t.Errorf("%s = %v, want at most %v", what, got, most)
	}
}

// AtLeast fails the test if got is below least.
func AtLeast[T cmp.Ordered](t testing.TB, what string, got, least T) {
	t.Helper()
	if got < least {
		t.Errorf("%s = %v, want at least %v", what, got, least)
	}
}

// Contains fails the test unless text has every part in it.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q does not contain %q", text, part)
		}
	}
}

// Is fails the test unless err matches every target.
func Is(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("error %v does not match %v", err, target)
		}
	}
}

// IsNot fails the test if err matches any target.
func IsNot(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if errors.Is(err, target) {
			t.Errorf("error %v matches %v", err, target)
		}
	}
}

// As returns the E in err, and ends the test if there is none.
func As[E error](t testing.TB, err error) (e E) {
	t.Helper()
	if !errors.As(err, &e) {
		t.Fatalf("error %v holds no %T", err, e)
	}
	return e
}

// A Gauge counts calls, and how many of them overlap.
type Gauge struct {
	mu               sync.Mutex
	now, peak, calls int
}

// Enter notes the start of a call. Use it as in: defer g.Enter()().
func (g *Gauge) Enter() (leave func()) {
	g.add(1, 1)
	return func() { g.add(-1, 0) }
}

func (g *Gauge) add(now, calls int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += now
	g.calls += calls
	g.peak = max(g.peak, g.now)
}

func (g *Gauge) read(field *int) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return *field
}

// Now returns the number of calls in progress.
func (g *Gauge) Now() int { return g.read(&g.now) }

// Peak returns the most calls that were in progress at once.
func (g *Gauge) Peak() int { return g.read(&g.peak) }

// Calls returns the number of calls that have started.
func (g *Gauge) Calls() int { return g.read(&g.calls) }
