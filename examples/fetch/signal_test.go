//go:build unix

package main

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	tk "github.com/batch/batch/internal/testkit"
)

func TestSignalStillPrintsTheAccount(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode string) {
		for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
			url, hanging := serve(t)
			d := start(t, mode, "-limit", "1", "-timeout", "0", url+"/ok", url+"/hang", url+"/ok")
			<-hanging
			tk.Is(t, d.Process.Signal(signal), nil)
			d.expect(t, 1, ".*200 OK.*\n.*interrupted\n.*never started\n", // Go 1.25 does not name the signal
				"fetch: 2 of 3 not fetched: ("+signal.String()+" signal received|context canceled)\n")
		}
	})
}

func TestLaterSignalEndsADemoWhoseOutputIsBlocked(t *testing.T) {
	url, hanging := serve(t)
	d := command(t, slices.Concat([]string{"-limit", "1", "-timeout", "0", url + "/hang"},
		slices.Repeat([]string{url + "/" + strings.Repeat("x", 1000)}, 200))...) // more than a pipe holds
	unread, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer unread.Close()
	defer pipe.Close()
	d.Stdout = pipe
	d.start(t)
	<-hanging
	go func() {
		for d.Process.Signal(syscall.SIGTERM) == nil {
			time.Sleep(100 * time.Millisecond)
		}
	}()
	d.Wait()
	tk.Equal(t, "ended by", d.ProcessState.Sys().(syscall.WaitStatus).Signal(), syscall.SIGTERM)
}
