package stream_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	tk "github.com/batch/batch/internal/testkit"
)

func TestLinesAreWholeAndBare(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	got, err := collect(t, t.Context(), lines(strings.NewReader("\ufeffa\r\n\n"+long+"\n\ufefflast")))
	tk.Is(t, err, nil)
	tk.Equal(t, "lines", strings.Replace(fmt.Sprintf("%q", got), long, "long", 1), `["a" "" "long" "\ufefflast"]`)
}

func TestLinesCanBeCancelledWhileTheReaderIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent, w := io.Pipe()
		defer w.Close()
		go io.WriteString(w, "whole\nha")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, io.EOF)
		defer cancel()
		tk.Equal(t, "outcome", fmt.Sprint(collect(t, ctx, lines(silent))), "[whole] context deadline exceeded: EOF")
	})
}
