package batch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

func TestContinueOnErrorKeepsFullStrength(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps := []func() error{explode, exit, returns(tk.ErrBoom), returns(nil)}
		var g tk.Gauge
		start := time.Now()
		err := batch.ForEach(t.Context(), 3, batch.Range(12), func(ctx context.Context, i int) error {
			defer g.Enter()()
			tk.Is(t, tk.Sleep(ctx, time.Second), nil)
			return steps[i%4]()
		}, batch.ContinueOnError())
		tk.Equal(t, "account", account(err, 12), "FFF.FFF.FFF.")
		tk.Equal(t, "Cause", tk.As[*batch.Error](t, err).Cause, nil)
		tk.Equal(t, "peak", g.Peak(), 3)
		tk.Equal(t, "time", time.Since(start), 4*time.Second)
	})
}

func TestContinueOnErrorStopsForTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		err := batch.ForEach(ctx, 1, batch.Range(4), func(ctx context.Context, _ int) error {
			tk.Sleep(ctx, time.Second)
			return tk.ErrBoom
		}, batch.ContinueOnError())
		tk.Equal(t, "account", account(err, 4), "FFIN")
		tk.Equal(t, "message", err.Error(), "batch: context deadline exceeded; item 0: boom (and 1 more failed)")
	})
}

func TestProgressReportsSuccessesAndFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		caller := tk.Goroutine()
		inTurn(batch.WithProgress(func(p batch.Progress) {
			tk.Equal(t, "goroutine", tk.Goroutine(), caller)
			if e, ok := p.Err.(*batch.PanicError); ok {
				p.Err = fmt.Errorf("panic %v", e.Value)
			}
			got = append(got, fmt.Sprint(p))
		}), returns(nil), returns(tk.ErrBoom), returns(io.EOF), explode, returns(nil))
		tk.Equal(t, "reports", fmt.Sprint(got), "[{1 0 5 0 <nil>} {2 1 5 1 boom} {3 2 5 3 panic kaboom} {4 2 5 4 <nil>}]")
	})
}

func TestSlowReportSlowsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g tk.Gauge
		batch.ForEach(t.Context(), 4, batch.Range(50), func(context.Context, int) error {
			defer g.Enter()()
			return nil
		}, batch.WithProgress(func(p batch.Progress) {
			time.Sleep(time.Second)
			tk.Equal(t, "calls", g.Calls(), min(p.Done+4, 50))
		}))
		tk.Equal(t, "calls", g.Calls(), 50)
	})
}

func TestSlowReportDoesNotDelayTheStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := batch.ForEach(t.Context(), 3, batch.Range(3), func(ctx context.Context, i int) error {
			switch i {
			case 0:
				return nil
			case 1:
				time.Sleep(time.Second)
				return tk.ErrBoom
			}
			<-ctx.Done()
			tk.Equal(t, "time of the stop", time.Since(start), time.Second)
			return ctx.Err()
		}, batch.WithProgress(func(batch.Progress) { time.Sleep(time.Hour) }))
		tk.Equal(t, "account", account(err, 3), ".FI")
	})
}

func TestAbortedReportReachesTheCallerAfterTheJoin(t *testing.T) {
	for want, abort := range map[any]func(){"kaboom": func() { explode() }, nil: runtime.Goexit} {
		tk.Bubble(t, fmt.Sprint(want), func(t *testing.T) {
			var g tk.Gauge
			start := time.Now()
			left := make(chan any)
			go func() {
				defer func() { left <- recover() }()
				batch.ForEach(t.Context(), 3, batch.Range(100), func(ctx context.Context, i int) error {
					defer g.Enter()()
					if i > 0 {
						<-ctx.Done()
					}
					time.Sleep(time.Second)
					return nil
				}, batch.WithProgress(func(batch.Progress) { abort() }))
				t.Error("ForEach returned")
			}()
			tk.Equal(t, "recovered", <-left, want)
			tk.Equal(t, "calls still running", g.Now(), 0)
			tk.AtMost(t, "calls", g.Calls(), 4)
			tk.Equal(t, "time", time.Since(start), 2*time.Second)
		})
	}
}

func TestLaterOptionWins(t *testing.T) {
	var heard string
	say := func(s string) batch.Option { return batch.WithProgress(func(batch.Progress) { heard += s }) }
	for want, opts := range map[string][]batch.Option{
		"a": {nil, say("a"), nil},
		"b": {say("a"), say("b")},
		"":  {say("a"), batch.WithProgress(nil)},
	} {
		heard = ""
		_, err := batch.Map(t.Context(), 1, batch.Range(1), double, opts...)
		tk.Is(t, err, nil)
		tk.Equal(t, "heard", heard, want)
	}
}

func TestOptionIsReusable(t *testing.T) {
	keepGoing := batch.ContinueOnError()
	tk.Is(t, batch.ForEach(t.Context(), 8, batch.Range(64), func(ctx context.Context, _ int) error {
		err := batch.ForEach(ctx, 1, batch.Range(2), func(context.Context, int) error { return tk.ErrBoom }, keepGoing)
		if got := account(err, 2); got != "FF" {
			return errors.New(got)
		}
		return nil
	}), nil)
}

// every returns a policy that makes that many attempts, d apart.
func every(d time.Duration, attempts int) batch.CallOption {
	return batch.WithRetry(func(attempt int, _ error) (time.Duration, bool) { return d, attempt < attempts })
}

// turns returns a wait that grants a turn every d and, like a rate.Limiter,
// refuses at once a turn that would come after the deadline.
func turns(d time.Duration) func(context.Context) error {
	var mu sync.Mutex
	next := time.Now()
	return func(ctx context.Context) error {
		mu.Lock()
		turn := next
		if deadline, ok := ctx.Deadline(); ok && turn.After(deadline) {
			mu.Unlock()
			return errors.New("rate: Wait(n=1) would exceed context deadline")
		}
		next = next.Add(d)
		mu.Unlock()
		return tk.Sleep(ctx, time.Until(turn))
	}
}

// failing returns a function that counts its calls, and returns the count and err.
func failing(err error) func(context.Context, int) (int, error) {
	calls := 0
	return func(context.Context, int) (int, error) {
		calls++
		return calls, err
	}
}

func TestEachAttemptIsPacedAndThenTimed(t *testing.T) {
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		tk.Bubble(t, fmt.Sprint(order), func(t *testing.T) {
			opts := []batch.Option{batch.WithTimeout(time.Second), batch.WithRateLimit(turns(10 * time.Second)), every(0, 3)}
			var times []time.Duration
			start := time.Now()
			err := batch.ForEach(t.Context(), 1, batch.Range(1), func(ctx context.Context, _ int) error {
				times = append(times, time.Since(start))
				<-ctx.Done()
				times = append(times, time.Since(start))
				return ctx.Err()
			}, opts[order[0]], opts[order[1]], opts[order[2]])
			tk.Equal(t, "starts and ends", fmt.Sprint(times), "[0s 1s 10s 11s 20s 21s]")
			tk.Is(t, err, context.DeadlineExceeded)
		})
	}
}

func TestTimeoutFailsOnlyItsItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const short = 900 * time.Millisecond
		err := batch.ForEach(t.Context(), 2, []time.Duration{short, time.Hour, short, short}, tk.Sleep,
			batch.WithTimeout(time.Second), batch.ContinueOnError())
		tk.Equal(t, "account", account(err, 4), ".F..")
		tk.Equal(t, "Cause", tk.As[*batch.Error](t, err).Cause, nil)
		tk.Is(t, batch.ErrorAt(err, 1), context.DeadlineExceeded)
	})
}

func TestLateResultStandsAndHoldsItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		got, err := batch.Map(t.Context(), 1, batch.Range(2), func(context.Context, int) (time.Duration, error) {
			time.Sleep(time.Minute)
			return time.Since(start), nil
		}, batch.WithTimeout(time.Second))
		tk.Equal(t, "outcome", fmt.Sprint(got, err), "[1m0s 2m0s] <nil>")
	})
}

func TestContextOfAnAttemptSaysThatItIsOver(t *testing.T) {
	for _, opt := range []batch.CallOption{batch.WithTimeout(time.Hour), batch.WithGrace(time.Hour)} {
		parent := &tk.Context{Context: t.Context(), Lag: tk.Forever}
		ctx, _ := batch.Wrap(func(ctx context.Context, _ int) (context.Context, error) { return ctx, nil }, opt)(parent, 0)
		tk.Over(t, ctx)
		tk.Equal(t, "registrations", parent.Links.Load(), 0)
	}
}

func TestLastAttemptStands(t *testing.T) {
	for _, c := range []struct {
		name    string
		outcome []error
		want    string
	}{
		{"success", []error{io.EOF, nil}, "2 <nil> [1 EOF]"},
		{"failure", []error{io.EOF, tk.Broken, tk.ErrBoom}, "3 boom [1 EOF 2 <nil> 3 boom]"},
	} {
		calls := 0
		var asked []any
		got, err := batch.Wrap(func(context.Context, int) (int, error) {
			calls++
			return calls, c.outcome[calls-1]
		}, batch.WithRetry(func(attempt int, err error) (time.Duration, bool) {
			asked = append(asked, attempt, err)
			return -1, attempt < 3
		}))(t.Context(), 0)
		tk.Equal(t, c.name, fmt.Sprint(got, err, asked), c.want)
	}
}

func TestDeadlineEndsABackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unavailable := errors.New("503")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		err := batch.ForEach(ctx, 3, batch.Range(4), func(context.Context, int) error { return unavailable }, every(time.Hour, 5))
		tk.Equal(t, "time", time.Since(start), time.Second)
		tk.Equal(t, "account", account(err, 4), "IIIN") // a backoff keeps its slot
		tk.Equal(t, "Cause", tk.As[*batch.Error](t, err).Cause, context.DeadlineExceeded)
		tk.Is(t, batch.ErrorAt(err, 1), unavailable, context.DeadlineExceeded)
	})
}

func TestNothingIsRetriedUnderADoneContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(io.EOF)
	calls, err := batch.Wrap(failing(tk.ErrBoom), batch.WithRetry(func(int, error) (time.Duration, bool) {
		t.Error("the policy was asked")
		return 0, true
	}))(ctx, 0)
	tk.Equal(t, "calls", calls, 1)
	tk.Is(t, err, context.Canceled, io.EOF, tk.ErrBoom)
}

func TestPanicIsTriedOnce(t *testing.T) {
	for name, step := range map[string]func() error{"direct": explode, "Goexit": exit, "nested": nested(explode)} {
		tk.Bubble(t, name, func(t *testing.T) {
			calls := 0
			err := batch.ForEach(t.Context(), 1, batch.Range(1), func(context.Context, int) error {
				calls++
				return step()
			}, every(0, 5))
			tk.As[*batch.PanicError](t, err)
			tk.Equal(t, "calls", calls, 1)
		})
	}
}

func TestPanicPassesThroughWrap(t *testing.T) {
	fn := batch.Wrap(func(context.Context, int) (int, error) { return 0, explode() },
		every(0, 5), batch.WithTimeout(time.Hour), batch.WithRateLimit(turns(0)))
	tk.Equal(t, "recovered", tk.Recovered(func() { fn(t.Context(), 0) }), "kaboom")
}

func TestBackoff(t *testing.T) {
	const s = time.Second
	for _, c := range []struct {
		base, maxDelay time.Duration
		attempt        int
		ceiling        time.Duration
	}{
		{s, 5 * s, 1, s},
		{s, 5 * s, 2, 2 * s},
		{s, 5 * s, 3, 4 * s},
		{s, 5 * s, 4, 5 * s},
		{s, 5 * s, -7, s},
		{9 * s, 5 * s, 1, 5 * s},
		{s, -1, 11, 1024 * s},
		{s, 0, 35, math.MaxInt64},
		{s, 0, 100, math.MaxInt64},
		{0, s, 100, 0},
		{-s, s, 2, 0},
	} {
		policy := batch.Backoff(1000, c.base, c.maxDelay)
		low, high := c.ceiling, time.Duration(0)
		for range 500 {
			wait, retry := policy(c.attempt, tk.ErrBoom)
			tk.Equal(t, "retry", retry, true)
			low, high = min(low, wait), max(high, wait)
		}
		// The waits fill the upper half, to within a tenth at each end.
		half, tenth := c.ceiling/2, c.ceiling/10
		if low < half || low > half+tenth || high > c.ceiling || high < c.ceiling-tenth {
			t.Errorf("%+v: waits from %v to %v", c, low, high)
		}
	}
	for attempts, want := range map[int]int{-1: 1, 0: 1, 1: 1, 4: 4} {
		calls, _ := batch.Wrap(failing(tk.ErrBoom), batch.WithRetry(batch.Backoff(attempts, 0, 0)))(t.Context(), 0)
		tk.Equal(t, "calls", calls, want)
	}
}

func TestFailedWaitEndsTheItem(t *testing.T) {
	for name, compose := range map[string]func(call, batch.CallOption) call{
		"one Wrap": func(fn call, pace batch.CallOption) call { return batch.Wrap(fn, pace, every(0, 9)) },
		"two":      func(fn call, pace batch.CallOption) call { return batch.Wrap(batch.Wrap(fn, pace), every(0, 9)) },
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			outcome := []error{io.EOF, io.ErrClosedPipe}
			waits := 0
			got, err := compose(func(context.Context, int) (int, error) { return waits, outcome[waits-1] },
				batch.WithRateLimit(func(context.Context) error {
					if waits++; waits == 3 {
						return tk.ErrBoom
					}
					return nil
				}))(ctx, 0)
			tk.Equal(t, "waits", waits, 3)
			// Of two Wraps, the inner one is the last attempt, and it has no result.
			tk.Equal(t, "result", got, map[string]int{"one Wrap": 2, "two": 0}[name])
			tk.Is(t, err, tk.ErrBoom, io.EOF, io.ErrClosedPipe)
			tk.Equal(t, "message", err.Error(), "rate limit: boom (last attempt: io: read/write on closed pipe)")
		})
	}
}

func TestEndlessRetriesKeepFewErrors(t *testing.T) {
	var errs []error
	_, err := batch.Wrap(func(context.Context, int) (int, error) {
		errs = append(errs, errors.New("again"))
		return 0, errs[len(errs)-1]
	}, every(0, math.MaxInt), batch.WithRateLimit(func(context.Context) error {
		if len(errs) == 300 {
			return tk.ErrBoom
		}
		return nil
	}))(t.Context(), 0)
	tk.Is(t, err, errs[200:]...)
	tk.IsNot(t, err, errs[:200]...)
}

func TestInnerFailedWaitKeepsTheResult(t *testing.T) {
	leaf := batch.Wrap(double, batch.WithRateLimit(func(context.Context) error { return tk.ErrBoom }))
	for at, want := range map[int]string{1: "1 rate limit: boom", 2: "2 rate limit: boom (last attempt: EOF)"} {
		attempt := 0
		got, err := batch.Wrap(func(ctx context.Context, i int) (int, error) {
			if attempt++; attempt < at {
				return attempt, io.EOF
			}
			_, err := leaf(ctx, i)
			return attempt, err
		}, every(0, 3))(t.Context(), 0)
		tk.Equal(t, "outcome", fmt.Sprint(got, err), want)
	}
}

func TestDeadlineThatNeverComesCausesNoHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := &tk.Context{Context: context.Background(), At: time.Now().Add(2500 * time.Millisecond)}
		_, err := batch.Map(ctx, 1, batch.Range(5), double, batch.WithRateLimit(turns(time.Second)), batch.ContinueOnError())
		tk.Equal(t, "account", account(err, 5), "...FF")
		tk.Is(t, err, context.DeadlineExceeded)
	})
}

func TestWaitsOwnErrorFailsAtOnce(t *testing.T) {
	for _, c := range []struct {
		name string
		wait func(context.Context) error
		took time.Duration
	}{
		{"plain", func(context.Context) error { return tk.ErrBoom }, 0},
		{"reads the deadline", func(ctx context.Context) error { ctx.Deadline(); return tk.ErrBoom }, 0},
		{"asks a server", func(ctx context.Context) error {
			ctx.Deadline()
			tk.Sleep(ctx, time.Second)
			return tk.ErrBoom
		}, time.Second},
		{"has a deadline of its own", func(ctx context.Context) error {
			_, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return fmt.Errorf("%w: would exceed context deadline", tk.ErrBoom)
		}, 0},
		{"derives twice, for a deadline of its own", func(ctx context.Context) error {
			ctx, cancel := context.WithCancel(context.WithValue(ctx, t, 0))
			defer cancel()
			_, cancel = context.WithTimeout(ctx, time.Second)
			defer cancel()
			return fmt.Errorf("%w: would exceed context deadline", tk.ErrBoom)
		}, 0},
		{"cancels its own deadline later", func(ctx context.Context) error {
			_, cancel := context.WithTimeout(ctx, time.Second)
			time.AfterFunc(time.Second, cancel)
			return fmt.Errorf("%w: would exceed context deadline", tk.ErrBoom)
		}, 0},
		{"waits, and then has a deadline of its own", func(ctx context.Context) error {
			tk.Sleep(ctx, time.Second)
			_, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return fmt.Errorf("%w: would exceed context deadline", tk.ErrBoom)
		}, time.Second},
	} {
		tk.Bubble(t, c.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			start, calls := time.Now(), 0
			_, err := batch.Map(ctx, 1, batch.Range(2), double, batch.ContinueOnError(),
				batch.WithRateLimit(func(ctx context.Context) error { calls++; return c.wait(ctx) }))
			tk.Is(t, err, tk.ErrBoom)
			tk.Equal(t, "account", account(err, 2), "FF")
			tk.Equal(t, "calls", calls, 2)
			tk.Equal(t, "time", time.Since(start), 2*c.took)
		})
	}
}

func TestNoAttemptFollowsAWaitThatOutlastsItsContext(t *testing.T) {
	for _, waitErr := range []error{nil, context.Canceled, tk.ErrBoom} {
		ctx, cancel := context.WithCancelCause(t.Context())
		calls, err := batch.Wrap(failing(nil), batch.WithRateLimit(func(context.Context) error {
			cancel(io.EOF)
			return waitErr
		}))(ctx, 0)
		tk.Equal(t, "calls", calls, 0)
		tk.Is(t, err, context.Canceled, io.EOF)
		if waitErr != nil {
			tk.Is(t, err, waitErr)
		}
	}
}

func TestForeseenDeadlineIsNoFailure(t *testing.T) {
	inAMinute := func(ctx context.Context) (context.Context, context.CancelFunc) {
		return context.WithTimeout(ctx, time.Minute)
	}
	type derive = func(context.Context) (context.Context, context.CancelFunc)
	for name, steps := range map[string][]derive{
		"the very context":      nil,
		"WithCancel":            {context.WithCancel},
		"a later deadline":      {inAMinute},
		"both":                  {context.WithCancel, inAMinute},
		"several, side by side": {inAMinute, nil, inAMinute, nil, inAMinute},
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
			defer cancel()
			start, turn := time.Now(), turns(time.Second)
			var calls tk.Gauge
			err := batch.ForEach(ctx, 6, batch.Range(100), func(context.Context, int) error {
				defer calls.Enter()()
				return nil
			}, batch.WithRateLimit(func(ctx context.Context) error {
				given := ctx
				for _, step := range steps {
					if step == nil {
						ctx = given
						continue
					}
					derived, cancel := step(ctx)
					defer cancel()
					ctx = derived
				}
				return turn(ctx)
			}))
			e := tk.As[*batch.Error](t, err)
			tk.Equal(t, "calls", calls.Calls(), 3)
			tk.Equal(t, "failures", len(e.Failures), 0)
			tk.Equal(t, "Cause", e.Cause, context.DeadlineExceeded)
			tk.Equal(t, "time", time.Since(start), 2500*time.Millisecond)
		})
	}
}

func TestZeroArgumentTurnsACallOptionOff(t *testing.T) {
	on := []batch.CallOption{batch.WithTimeout(time.Hour), batch.WithGrace(time.Hour), every(0, 3)}
	for _, d := range []time.Duration{0, -1} {
		calls := 0
		_, err := batch.Wrap(func(ctx context.Context, _ int) (int, error) {
			calls++
			tk.Equal(t, "context", ctx, t.Context())
			return 0, tk.ErrBoom
		}, append(on, nil, batch.WithTimeout(d), batch.WithGrace(d), batch.WithRetry(nil), batch.WithRateLimit(nil))...)(t.Context(), 0)
		tk.Equal(t, "error", err, tk.ErrBoom)
		tk.Equal(t, "calls", calls, 1)
	}
}

func TestWrappedErrorOfARateLimitIsNotRetried(t *testing.T) {
	for name, wrap := range map[string]func(error) error{
		"Errorf": func(err error) error { return fmt.Errorf("page: %w", err) },
		"Join":   func(err error) error { return errors.Join(tk.Broken, err) },
		"a run":  func(err error) error { return inTurn(nil, returns(nil), returns(err)) },
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			waits, attempts := 0, 0
			var last error
			page := batch.Wrap(double, batch.WithRateLimit(func(context.Context) error { waits++; return tk.ErrBoom }))
			_, err := batch.Wrap(func(ctx context.Context, i int) (int, error) {
				if attempts++; attempts == 1 {
					return 0, io.EOF
				}
				_, err := page(ctx, i)
				last = wrap(err)
				return 0, last
			}, every(0, 5))(t.Context(), 0)
			tk.Equal(t, "waits", waits, 1)
			tk.Equal(t, "error", err, last)
		})
	}
}

func TestEveryRateLimitHolds(t *testing.T) {
	for name, c := range map[string]struct {
		gaps []time.Duration // 0 for a nil wait
		want string
	}{
		"the scarcest last":  {[]time.Duration{1, 3}, "[1 3 0s 1 3 3ns 1 3 6ns]"},
		"the scarcest first": {[]time.Duration{3, 1}, "[3 1 0s 3 1 3ns 3 1 6ns]"},
		"nil is ignored":     {[]time.Duration{0, 3, 0}, "[3 0s 3 3ns 3 6ns]"},
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			var events []any
			opts := []batch.CallOption{every(0, 3)}
			for _, gap := range c.gaps {
				turn := turns(gap)
				wait := func(ctx context.Context) error { events = append(events, int(gap)); return turn(ctx) }
				if gap == 0 {
					wait = nil
				}
				opts = append(opts, batch.WithRateLimit(wait))
			}
			start := time.Now()
			batch.Wrap(func(context.Context, int) (int, error) {
				events = append(events, time.Since(start))
				return 0, tk.ErrBoom
			}, opts...)(t.Context(), 0)
			tk.Equal(t, "waits and starts", fmt.Sprint(events), c.want)
		})
	}
}

func TestFailedWaitSkipsTheLaterRateLimits(t *testing.T) {
	calls, err := batch.Wrap(failing(nil),
		batch.WithRateLimit(func(context.Context) error { return tk.ErrBoom }),
		batch.WithRateLimit(func(context.Context) error { t.Error("a turn was booked in vain"); return nil }))(t.Context(), 0)
	tk.Equal(t, "outcome", fmt.Sprint(calls, err), "0 rate limit: boom")
}

func TestGraceLetsRunningCallsFinish(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		stopAt, failAt time.Duration
		account, cause string
	}{
		"a deadline": {s, time.Hour, "I.IIN", "EOF"},
		"a failure":  {time.Hour, s, "F.IIN", "item 0 failed: context canceled"},
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			type name struct{}
			ctx, cancel := context.WithTimeoutCause(context.WithValue(t.Context(), name{}, "mine"), c.stopAt, io.EOF)
			defer cancel()
			start := time.Now()
			err := batch.ForEach(ctx, 4, batch.Range(5), func(ctx context.Context, i int) error {
				deadline, _ := ctx.Deadline()
				tk.Equal(t, "deadline", deadline, time.Time{})
				tk.Equal(t, "value", ctx.Value(name{}), "mine")
				if tk.Sleep(ctx, []time.Duration{c.failAt, 5 * s, 6 * s, time.Hour}[i]) != nil {
					tk.Equal(t, "cause", context.Cause(ctx).Error(), c.cause)
					return ctx.Err()
				}
				return []error{tk.ErrBoom, nil, io.ErrShortWrite}[i]
			}, batch.WithGrace(10*s))
			tk.Equal(t, "account", account(err, 5), c.account)
			tk.Is(t, batch.ErrorAt(err, 2), io.ErrShortWrite)
			tk.Equal(t, "time", time.Since(start), 11*s)
		})
	}
}

func TestGraceAmongOtherOptions(t *testing.T) {
	const s = time.Second
	grace := batch.WithGrace(math.MaxInt64)
	for name, c := range map[string]struct {
		stopAt, lasts time.Duration
		opts          []batch.CallOption
		calls         int
		took          time.Duration
	}{
		"as long as it takes":   {s, 999 * time.Hour, []batch.CallOption{grace}, 1, 999 * time.Hour},
		"a timeout before it":   {s, time.Hour, []batch.CallOption{batch.WithTimeout(5 * s), grace}, 1, 5 * s},
		"a timeout after it":    {s, time.Hour, []batch.CallOption{grace, batch.WithTimeout(5 * s)}, 1, 5 * s},
		"none after the stop":   {0, time.Hour, []batch.CallOption{grace}, 1, 0},
		"no retry in it":        {s, 5 * s, []batch.CallOption{grace, every(0, 3)}, 1, 5 * s},
		"none for a backoff":    {2 * s, s, []batch.CallOption{grace, every(time.Hour, 3)}, 1, 2 * s},
		"none for a rate limit": {s, s, []batch.CallOption{grace, batch.WithRateLimit(func(ctx context.Context) error { return tk.Sleep(ctx, time.Hour) })}, 0, s},
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.stopAt)
			defer cancel()
			start, calls := time.Now(), 0
			batch.Wrap(func(ctx context.Context, _ int) (int, error) {
				calls++
				return 0, errors.Join(tk.Sleep(ctx, c.lasts), tk.ErrBoom)
			}, c.opts...)(ctx, 0)
			tk.Equal(t, "calls", calls, c.calls)
			tk.Equal(t, "time", time.Since(start), c.took)
		})
	}
}
