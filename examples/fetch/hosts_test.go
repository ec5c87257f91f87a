package main

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	tk "github.com/batch/batch/internal/testkit"
)

func TestURLThatWaitedForItsHostNeverStarted(t *testing.T) {
	url, _ := serve(t)
	d := start(t, append([]string{"-per-host", "1"}, slices.Repeat([]string{url + "/gone"}, 20)...)...)
	d.expect(t, 1, ".*failed: 404 Not Found\n(.*never started\n){19}", "batch: .*\n")
}

func TestBusyHostHoldsUpNoOther(t *testing.T) {
	other := make(chan struct{})
	busy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-other }))
	defer busy.Close()
	free := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { close(other) }))
	defer free.Close()
	args := slices.Concat([]string{"-limit", "2", "-per-host", "1"}, slices.Repeat([]string{busy.URL}, 10), []string{free.URL})
	start(t, args...).expect(t, 0, "(.*200 OK, 0 bytes\n){11}", "")
}

func TestRetryGoesBeforeTheRestOfItsHost(t *testing.T) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	d := start(t, append([]string{"-per-host", "1", "-retries", "1"}, slices.Repeat([]string{server.URL}, 20)...)...)
	d.expect(t, 1, `(?s).*failed: 429 Too Many Requests \(retries: 1\).*`, "batch: .*\n")
	tk.Equal(t, "requests", requests.Load(), 2)
}

func TestRetryAfterHoldsBackTheWholeHost(t *testing.T) {
	arrivals := make(chan time.Time, 2)
	url := listen(t, func(w http.ResponseWriter, _ *http.Request) {
		arrivals <- time.Now()
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	start(t, "-per-host", "1", "-retries", "0", "-keep-going", url, url).expect(t, 1, "(.*failed: 429 .*\n){2}", "batch: .*\n")
	first, second := <-arrivals, <-arrivals
	tk.Equal(t, "the second URL waited", second.Sub(first) >= time.Second, true)
}

func TestOverloadedHostGetsALowerLimit(t *testing.T) {
	url, _ := serve(t)
	f := newFetcher(settings{limit: 64, adaptive: true})
	tk.As[*statusError](t, f.fetchByHost(t.Context(), []*job{{url: url + "/busy"}}))
	tk.Equal(t, "below the ceiling", f.host(url).Stats().Limit < 64, true)
}

func TestSpellingsOfAHostShareItsLimit(t *testing.T) {
	for url, want := range map[string]string{
		"http://LocalHost/a":       "localhost",
		"HTTP://me@localhost:80/b": "localhost",
		"http://localhost:/":       "localhost",
		"https://localhost:443":    "localhost",
		"http://localhost:443":     "localhost:443",
		"http://localhost:8080":    "localhost:8080",
		"http://[::1]:80":          "[::1]",
	} {
		tk.Equal(t, url, hostName(url), want)
	}
}
