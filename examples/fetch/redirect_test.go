package main

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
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
	var load tk.Gauge
	target := listen(t, func(http.ResponseWriter, *http.Request) {
		defer load.Enter()()
		time.Sleep(20 * time.Millisecond)
	})
	args := []string{"-per-host", "1", target}
	for _, status := range []int{301, 302, 302, 303, 307, 308} {
		args = append(args, listen(t, http.RedirectHandler(target, status).ServeHTTP))
	}
	start(t, args...).expect(t, 0, "(.*  200 OK, 0 bytes\n){7}", "")
	tk.Equal(t, "requests", load.Calls(), 7)
	tk.Equal(t, "peak", load.Peak(), 1)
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
		time.Sleep(20 * time.Millisecond)
		if r.URL.Path == "/gone" {
			w.WriteHeader(http.StatusNotFound)
		}
		forward(w, r)
	})
	args := append([]string{"-per-host", "1"}, slices.Repeat([]string{chain(url, "/gone")}, 50)...)
	start(t, args...).expect(t, 1, "(?s).*failed: 404 Not Found\n.*never started\n", "batch: .*\n")
}

func TestRedirectLoopEnds(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode string) {
		var requests atomic.Int64
		url := listen(t, func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			http.Redirect(w, r, "/again", http.StatusFound)
		})
		start(t, mode, url).expect(t, 1, `.*  failed: Get "/again": stopped after 10 redirects\n`, "batch: .*\n")
		tk.Equal(t, "requests", requests.Load(), 10)
	})
}

func TestRedirectsShareTheTimeout(t *testing.T) {
	url := listen(t, func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(60 * time.Millisecond)
		forward(w, r)
	})
	inEachMode(t, func(t *testing.T, mode string) {
		start(t, mode, "-timeout", "150ms", "-retries", "0", chain(url, url, url)).
			expect(t, 1, ".*  failed: .*deadline exceeded\n", "batch: .*\n")
	})
}

func TestRetryHasANewTimeout(t *testing.T) {
	var requests atomic.Int64
	url := listen(t, func(_ http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			<-r.Context().Done()
		}
	})
	start(t, "-per-host", "1", "-timeout", "300ms", url).expect(t, 0, `.*  200 OK, 0 bytes \(retries: \d\)\n`, "")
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
			expect(t, 1, `.*  failed: 502 Bad Gateway \(retries: 2\)\n`, "batch: .*\n")
		tk.Equal(t, "failures", failures.Load(), 3)
	})
}

func TestRefererIsNotSentFromHTTPSToHTTP(t *testing.T) {
	secure := httptest.NewTLSServer(http.HandlerFunc(forward))
	defer secure.Close()
	referer := make(chan string, 1)
	plain := listen(t, func(_ http.ResponseWriter, r *http.Request) { referer <- r.Referer() })

	client := secure.Client()
	client.CheckRedirect = returnRedirect
	v := &visit{job: &job{url: chain(secure.URL, secure.URL, plain)}}
	for range 3 {
		if _, err := v.request(t.Context(), client, 0); err != nil {
			t.Fatal(err)
		}
	}
	tk.Equal(t, "Referer", <-referer, "")
}
