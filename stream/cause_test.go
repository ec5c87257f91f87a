package stream_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/stream"
)

type call = func(context.Context, int) (int, error)

// runs are the ways to call fn on n items at once, and stop at a failure.
var runs = map[string]func(ctx context.Context, n int, fn call) error{
	"Map": func(ctx context.Context, n int, fn call) error {
		return stream.Map(n, upTo(n, nil), fn)(ctx, func(int) bool { return true })
	},
	"Unordered": func(ctx context.Context, n int, fn call) error {
		return stream.Map(n, upTo(n, nil), fn, stream.Unordered())(ctx, func(int) bool { return true })
	},
	"MapByKey": func(ctx context.Context, n int, fn call) error {
		return stream.MapByKey(n, upTo(n, nil), itself, fn)(ctx, func(int) bool { return true })
	},
	"ForEach": func(ctx context.Context, n int, fn call) error {
		return stream.ForEach(ctx, n, upTo(n, nil), func(ctx context.Context, i int) error { _, err := fn(ctx, i); return err })
	},
}

func TestSiblingsLearnWhichItemFailedButNotItsError(t *testing.T) {
	for name, run := range runs {
		tk.Bubble(t, name, func(t *testing.T) {
			var cause error
			err := run(t.Context(), 3, func(ctx context.Context, i int) (int, error) {
				switch i {
				case 1:
					time.Sleep(time.Second)
					return 0, io.EOF
				case 2:
					<-ctx.Done()
					cause = context.Cause(ctx)
				}
				return 0, nil
			})
			tk.Is(t, err, io.EOF)
			tk.Equal(t, "cause", fmt.Sprint(cause), "item 1 failed: context canceled")
			tk.Is(t, cause, context.Canceled)
			tk.IsNot(t, cause, io.EOF)
		})
	}
}

func TestContextOfAFinishedRunSaysThatItIsOver(t *testing.T) {
	var kept context.Context
	for _, run := range runs {
		tk.Is(t, run(t.Context(), 1, func(ctx context.Context, _ int) (int, error) { kept = ctx; return 0, nil }), nil)
		tk.Over(t, kept)
	}
	var src stream.Source[int] = func(ctx context.Context, _ func(int) bool) error { kept = ctx; return nil }
	for _, s := range []stream.Source[int]{src, src.Until(t.Context()), stream.Map(1, src, same)} {
		collect(t, t.Context(), s)
		tk.Over(t, kept)
	}
}

func TestManyPanicsShowOneStack(t *testing.T) {
	const n = 200
	for name, run := range runs {
		for first, want := range map[bool]string{true: "(and 199 more panicked)", false: "(and 198 more panicked)"} {
			tk.Bubble(t, name, func(t *testing.T) {
				var started sync.WaitGroup
				started.Add(n)
				err := run(t.Context(), n, func(ctx context.Context, i int) (int, error) {
					started.Done()
					if started.Wait(); i > 0 {
						<-ctx.Done()
					} else if !first {
						return 0, tk.ErrBoom
					}
					panic("kaboom")
				})
				tk.Equal(t, "stacks", strings.Count(err.Error(), "debug.Stack"), 1)
				tk.Contains(t, err.Error(), "item 0", want)
			})
		}
	}
}
