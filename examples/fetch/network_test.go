package main

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	tk "github.com/batch/batch/internal/testkit"
)

// A network connects a fetcher to a server through memory, whatever the host in the URL.
// Unlike a socket, it works on a fake clock.
type network chan net.Conn

func (n network) Accept() (net.Conn, error) {
	if conn, ok := <-n; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (n network) Close() error   { close(n); return nil }
func (n network) Addr() net.Addr { return &net.TCPAddr{} }

func (n network) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	n <- server
	return client, nil
}

// connect returns a fetcher whose requests all go to handler. Call it in a bubble.
func connect(t *testing.T, s settings, handler http.HandlerFunc) *fetcher {
	n, f, server := make(network), newFetcher(s), &http.Server{Handler: handler}
	f.transport.Proxy, f.transport.DialContext = nil, n.dial
	go server.Serve(n)
	t.Cleanup(func() {
		time.Sleep(time.Hour) // for handlers and dials that the fetcher has given up on
		server.Close()
	})
	return f
}

// inEachModeOnAFakeClock is inEachMode for a test that uses connect.
func inEachModeOnAFakeClock(t *testing.T, test func(t *testing.T, s settings)) {
	tk.Bubble(t, "plain", func(t *testing.T) { test(t, settings{limit: 8}) })
	tk.Bubble(t, "per-host", func(t *testing.T) { test(t, settings{limit: 8, perHost: 2}) })
	tk.Bubble(t, "adaptive", func(t *testing.T) { test(t, settings{limit: 8, adaptive: true}) })
}

// run fetches the URLs, and returns the account and how long that took.
func run(t *testing.T, f *fetcher, urls ...string) (account string, took time.Duration) {
	t.Helper()
	var jobs []*job
	for _, url := range urls {
		j, err := newJob(url)
		if err != nil {
			t.Fatal(err)
		}
		jobs = append(jobs, j)
	}
	var out strings.Builder
	start := time.Now()
	f.fetchAll(t.Context(), jobs)
	printAccount(t.Context(), &out, jobs)
	return out.String(), time.Since(start)
}
