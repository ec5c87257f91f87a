package main

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	tk "github.com/batch/batch/internal/testkit"
)

func TestConnectionsAreReused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := connect(t, settings{limit: 8, keepGoing: true}, func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Second)
			http.Error(w, strings.Repeat("sorry ", 2000), http.StatusNotFound)
		})
		var connections atomic.Int64
		dial := f.transport.DialContext
		f.transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			connections.Add(1)
			return dial(ctx, network, address)
		}
		for range 3 {
			run(t, f, slices.Repeat([]string{"http://a.test"}, f.limit)...)
			synctest.Wait() // until the connections are idle
		}
		tk.Equal(t, "connections", connections.Load(), 8)
	})
}

func TestEndlessErrorBodyIsNotWaitedFor(t *testing.T) {
	inEachModeOnAFakeClock(t, func(t *testing.T, s settings) {
		f := connect(t, s, func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusNotFound)
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		})
		account, took := run(t, f, "http://a.test")
		tk.Equal(t, "account", account, "http://a.test  failed: 404 Not Found\n")
		tk.Equal(t, "took", took, 200*time.Millisecond)
	})
}

// expectRetry checks whether the policy of f would try again after err.
func expectRetry(t *testing.T, f *fetcher, err error, want bool) {
	t.Helper()
	_, retry := f.policy(1, err)
	tk.Equal(t, "retry after "+err.Error(), retry, want)
}

func TestResetStreamIsCurable(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/midway" {
			io.WriteString(w, "half")
			w.(http.Flusher).Flush()
		}
		panic(http.ErrAbortHandler)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	f := newFetcher(settings{limit: 1, retries: 1})
	f.transport.TLSHandshakeTimeout = 0
	_, err := get(t.Context(), f.download, server.URL)
	tk.As[*tls.CertificateVerificationError](t, err)
	expectRetry(t, f, err, false)

	f.transport = server.Client().Transport.(*http.Transport)
	for _, path := range []string{"/", "/midway"} {
		_, err := get(t.Context(), f.download, server.URL+path)
		tk.Contains(t, err.Error(), "stream error")
		expectRetry(t, f, err, true)
	}
}

func TestHandshakeTimeoutIsCurable(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	f := newFetcher(settings{limit: 1, retries: 1})
	f.transport.TLSHandshakeTimeout = time.Millisecond
	_, err = get(t.Context(), f.download, "https://"+silent.Addr().String())
	tk.Contains(t, err.Error(), "TLS handshake timeout")
	expectRetry(t, f, err, true)
}

func TestPolicyWaitsAsTheServerAsks(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", r.URL.Path[1:])
		w.Header()["Date"] = nil // without one, a date counts from the client's clock
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	f := newFetcher(settings{limit: 1, retries: 1})
	for header, want := range map[string]time.Duration{
		"7":                             7 * time.Second,
		"3600":                          time.Minute,
		"99999999999999999999999":       time.Minute,
		"Sat, 01 Jan 2000 00:00:30 GMT": 30 * time.Second, // the fake clock starts at midnight
		"Fri, 31 Dec 9999 00:00:00 GMT": time.Minute,
		"Fri, 01 Jan 1999 00:00:00 GMT": 0,
		"-5":                            0,
		"soon":                          0,
	} {
		_, err := get(t.Context(), f.download, server.URL+"/"+header)
		synctest.Test(t, func(t *testing.T) {
			expectRetry(t, f, err, true)
			wait, _ := f.policy(1, err)
			tk.Equal(t, header, wait.Truncate(time.Second), want)
		})
	}
}
