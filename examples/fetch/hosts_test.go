package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	tk "github.com/batch/batch/internal/testkit"
)

// refuse answers 429, and asks for ten seconds of quiet.
func refuse(w http.ResponseWriter) {
	w.Header().Set("Retry-After", "10")
	w.WriteHeader(http.StatusTooManyRequests)
}

func TestURLThatWaitedForItsHostNeverStarted(t *testing.T) {
	url, _ := serve(t)
	d := start(t, append([]string{"-per-host", "1"}, slices.Repeat([]string{url + "/gone"}, 20)...)...)
	d.expect(t, 1, ".*failed: 404 Not Found\n(.*never started\n){19}", "fetch: 20 of 20 .*\n")
}

func TestBusyHostHoldsUpNoOther(t *testing.T) {
	for name, s := range map[string]settings{"per-host": {limit: 2, perHost: 1}, "adaptive": {limit: 2, adaptive: true}} {
		tk.Bubble(t, name, func(t *testing.T) {
			start := time.Now()
			f := connect(t, s, func(_ http.ResponseWriter, r *http.Request) {
				if r.Host == "busy.test" {
					time.Sleep(time.Second)
				} else {
					tk.Equal(t, "wait for the free host", time.Since(start), 0)
				}
			})
			account, _ := run(t, f, append(slices.Repeat([]string{"http://busy.test"}, 10), "http://free.test", "http://free.test")...)
			tk.Equal(t, "fetched", strings.Count(account, "200 OK"), 12)
		})
	}
}

func TestRetryGoesBeforeTheRestOfItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int64
		f := connect(t, settings{limit: 8, perHost: 1, retries: 1}, func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			refuse(w)
		})
		account, _ := run(t, f, slices.Repeat([]string{"http://a.test"}, 20)...)
		tk.Contains(t, account, "failed: 429 Too Many Requests (retries: 1)")
		tk.Equal(t, "requests", requests.Load(), 2)
	})
}

func TestRetryAfterHoldsBackTheHostThatSentItAndNoOther(t *testing.T) {
	const a, b = "http://a.test", "http://b.test"
	for name, urls := range map[string][]string{
		"direct":     {a, a, b, b},
		"redirected": {chain(b, a), b, chain(b, a)},
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			start := time.Now()
			f := connect(t, settings{limit: 1, perHost: 1, keepGoing: true}, func(w http.ResponseWriter, r *http.Request) {
				if r.Host == "a.test" {
					refuse(w)
					return
				}
				tk.Equal(t, "wait for the other host", time.Since(start), 0)
				forward(w, r)
			})
			account, took := run(t, f, urls...)
			tk.Equal(t, "refused", strings.Count(account, "failed: 429"), 2)
			tk.Equal(t, "took", took, 10*time.Second)
		})
	}
}

func TestAdaptiveLimitKeepsNearTheCapacityOfAHost(t *testing.T) {
	const target, capacity, pages = "http://target.test", 5, 500
	for name, url := range map[string]func(i int) string{
		"direct":                    func(int) string { return target },
		"redirected by itself":      func(int) string { return chain(target, target) },
		"redirected by other hosts": func(i int) string { return chain(fmt.Sprintf("http://%d.test", i), target) },
	} {
		tk.Bubble(t, name, func(t *testing.T) {
			var active, refused atomic.Int64
			f := connect(t, settings{limit: 64, retries: 10, adaptive: true}, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.RawQuery != "" {
					forward(w, r)
					return
				}
				defer active.Add(-1)
				if active.Add(1) > capacity {
					refused.Add(1)
					w.WriteHeader(http.StatusServiceUnavailable)
					return
				}
				time.Sleep(100 * time.Millisecond)
			})
			var urls []string
			for i := range pages {
				urls = append(urls, url(i))
			}
			account, took := run(t, f, urls...)
			tk.Equal(t, "fetched", strings.Count(account, "200 OK"), pages)
			tk.AtMost(t, "refused", refused.Load(), pages/4)
			tk.AtMost(t, "took", took, 2*pages/capacity*100*time.Millisecond)
		})
	}
}

func TestProgressCountsTheFailures(t *testing.T) {
	inEachModeOnAFakeClock(t, func(t *testing.T, s settings) {
		s.keepGoing = true
		f := connect(t, s, http.NotFound)
		var progress strings.Builder
		f.progress = &progress
		run(t, f, "http://a.test", "http://b.test")
		tk.Equal(t, "progress", progress.String(), "\r1 of 2 done, 1 failed\r2 of 2 done, 2 failed\r\x1b[K")
	})
}
