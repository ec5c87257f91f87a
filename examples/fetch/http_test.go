package main

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

func TestConnectionsAreReused(t *testing.T) {
	const limit = 8
	var connections atomic.Int64
	var arrived sync.WaitGroup
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrived.Done()
		arrived.Wait()
		http.Error(w, strings.Repeat("sorry ", 2000), http.StatusNotFound)
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()

	client := newClient(limit)
	for range 20 {
		arrived.Add(limit)
		batch.ForEach(t.Context(), limit, batch.Range(limit), func(ctx context.Context, _ int) error {
			_, err := get(ctx, client, server.URL)
			tk.As[*statusError](t, err)
			return nil
		})
	}
	if n := connections.Load(); n > 2*limit { // a request can come a moment before a connection is free
		t.Errorf("%d connections", n)
	}
}

func TestEndlessErrorBodyIsNotWaitedFor(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	_, err := get(t.Context(), newClient(1), server.URL)
	tk.Equal(t, "error", err.Error(), "404 Not Found")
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

	client := newClient(1)
	_, err := get(t.Context(), client, server.URL)
	tk.As[*tls.CertificateVerificationError](t, err)
	tk.Equal(t, "a bad certificate is curable", curable(err), false)

	for _, path := range []string{"/", "/midway"} {
		_, err := get(t.Context(), server.Client(), server.URL+path)
		tk.Equal(t, "is a reset", strings.Contains(err.Error(), "stream error"), true)
		tk.Equal(t, "curable", curable(err), true)
	}
}

func TestHandshakeTimeoutIsCurable(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	client := newClient(1)
	client.Transport.(*http.Transport).TLSHandshakeTimeout = time.Millisecond
	_, err = get(t.Context(), client, "https://"+silent.Addr().String())
	tk.Equal(t, "is that timeout", strings.Contains(err.Error(), "TLS handshake timeout"), true)
	tk.Equal(t, "curable", curable(err), true)
}

func TestPolicyWaitsAsTheServerAsks(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", r.URL.Path[1:])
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
		_, err := get(t.Context(), newClient(1), server.URL+"/"+header)
		synctest.Test(t, func(t *testing.T) {
			wait, retry := f.policy(1, err)
			tk.Equal(t, "retry", retry, true)
			tk.Equal(t, header, wait.Truncate(time.Second), want)
		})
	}
}
