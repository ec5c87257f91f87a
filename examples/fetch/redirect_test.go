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

// forward redirects to the URL that is its query, and answers 200 if there is none.
func forward(w http.ResponseWriter, r *http.Request) {
	if r.URL.RawQuery != "" {
		http.Redirect(w, r, r.URL.RawQuery, http.StatusFound)
	}
}

// chain returns a URL that leads through the given ones, if their servers forward.
func chain(urls ...string) string { return strings.Join(urls, "/?") }

func TestRedirectsObeyTheLimitOfTheirTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var load tk.Gauge
		// The timeout is shorter than the wait for the target, which must not count.
		f := connect(t, settings{limit: 8, perHost: 2, timeout: 1500 * time.Millisecond}, func(w http.ResponseWriter, r *http.Request) {
			var status int
			if _, err := fmt.Sscanf(r.Host, "%d.test", &status); err == nil {
				http.Redirect(w, r, "http://TARGET.test:80", status)
				return
			}
			defer load.Enter()()
			w.(http.Flusher).Flush() // a request counts until its body has ended
			time.Sleep(time.Second)
		})
		account, took := run(t, f, "http://target.test",
			"http://301.test", "http://302.test", "http://303.test", "http://307.test", "http://308.test")
		tk.Equal(t, "fetched", strings.Count(account, "200 OK"), 6)
		tk.Equal(t, "peak", load.Peak(), 2)
		tk.Equal(t, "took", took, 3*time.Second)
	})
}

func TestRedirectsDoNotDeadlock(t *testing.T) {
	a, b := listen(t, forward), listen(t, forward)
	for _, limit := range []string{"-limit=1", "-per-host=1"} {
		start(t, "-adaptive", limit, chain(a, b), chain(b, a), chain(a, a), chain(a, b, a)).
			expect(t, 0, "(.*  200 OK, 0 bytes\n){4}", "")
	}
}

func TestRedirectGoesBeforeURLsThatHaveNotStarted(t *testing.T) {
	url := listen(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/gone" {
			w.WriteHeader(http.StatusNotFound)
		}
		forward(w, r)
	})
	args := append([]string{"-per-host", "1"}, slices.Repeat([]string{chain(url, "/gone")}, 50)...)
	start(t, args...).expect(t, 1, ".*failed: 404 Not Found\n(.*never started\n){49}", "fetch: .*\n")
}

func TestRedirectLoopEnds(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode string) {
		var requests atomic.Int64
		url := listen(t, func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			http.Redirect(w, r, "/again", http.StatusFound)
		})
		start(t, mode, url).expect(t, 1, `.*  failed: stopped after 10 redirects\n`, "fetch: .*\n")
		tk.Equal(t, "requests", requests.Load(), 10)
	})
}

func TestRedirectsShareTheTimeout(t *testing.T) {
	inEachModeOnAFakeClock(t, func(t *testing.T, s settings) {
		s.timeout = 2500 * time.Millisecond
		f := connect(t, s, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			forward(w, r)
		})
		account, took := run(t, f, chain("http://a.test", "http://b.test", "http://c.test"))
		tk.Contains(t, account, "failed: context deadline exceeded")
		tk.Equal(t, "took", took, s.timeout)
	})
}

func TestRetryHasANewTimeout(t *testing.T) {
	inEachModeOnAFakeClock(t, func(t *testing.T, s settings) {
		s.timeout, s.retries = time.Second, 1
		var requests atomic.Int64
		f := connect(t, s, func(_ http.ResponseWriter, r *http.Request) {
			if requests.Add(1) == 1 {
				<-r.Context().Done()
			}
			time.Sleep(s.timeout - 1)
		})
		account, _ := run(t, f, "http://a.test")
		tk.Equal(t, "account", account, "http://a.test  200 OK, 0 bytes (retries: 1)\n")
	})
}

func TestRedirectsShareTheRetries(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode string) {
		var failures atomic.Int64
		url := listen(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/down" || failures.Load() == 0 {
				failures.Add(1)
				w.WriteHeader(http.StatusBadGateway)
				return
			}
			forward(w, r)
		})
		start(t, mode, "-retries", "2", chain(url, "/down")).
			expect(t, 1, `.*  failed: 502 Bad Gateway \(retries: 2\)\n`, "fetch: .*\n")
		tk.Equal(t, "failures", failures.Load(), 3)
	})
}

func TestRetryStartsAgainAtTheURL(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode string) {
		storage := listen(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/1" {
				w.WriteHeader(http.StatusBadGateway)
			}
		})
		var links atomic.Int64
		signer := listen(t, func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, fmt.Sprint(storage, "/", links.Add(1)), http.StatusFound)
		})
		start(t, mode, "-retries", "1", signer).expect(t, 0, `.*  200 OK, 0 bytes \(retries: 1\)\n`, "")
	})
}

func TestRedirectPassesOnNoSecret(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode string) {
		check := func(w http.ResponseWriter, r *http.Request) {
			tk.Equal(t, "Referer", r.Referer(), "")
			tk.Equal(t, "Authorization", r.Header.Get("Authorization"), "")
			forward(w, r)
		}
		a := listen(t, http.RedirectHandler(chain(listen(t, check), listen(t, check)), http.StatusFound).ServeHTTP)
		start(t, mode, strings.Replace(a, "//", "//me:secret@", 1)+"/?token=abc").expect(t, 0, ".*  200 OK, 0 bytes\n", "")
	})
}
