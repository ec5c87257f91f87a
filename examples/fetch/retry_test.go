package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	tk "github.com/batch/batch/internal/testkit"
)

func TestResponseThatIsCutAnywhereIsRetried(t *testing.T) {
	const response = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n5\r\nhello\r\n0\r\nSum: 1\r\n\r\n"
	inEachModeOnAFakeClock(t, func(t *testing.T, s settings) {
		s.retries = 1
		for length := range len(response) {
			var requests atomic.Int64
			f := connect(t, s, func(w http.ResponseWriter, _ *http.Request) {
				if requests.Add(1) > 1 {
					io.WriteString(w, "hello")
					return
				}
				conn, _, _ := w.(http.Hijacker).Hijack()
				defer conn.Close()
				io.WriteString(conn, response[:length])
			})
			account, _ := run(t, f, "http://a.test")
			tk.Equal(t, "account after "+response[:length], account, "http://a.test  200 OK, 5 bytes (retries: 1)\n")
		}
	})
}

func TestConnectionThatIsClosedAtOnceIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFetcher(settings{limit: 1, retries: 1})
		f.transport.Proxy = nil
		f.transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			return client, server.Close()
		}
		// The transport must see the end of the connection before it sends the request.
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { time.Sleep(time.Second) }})
		_, err := get(ctx, f.download, "http://a.test")
		tk.Contains(t, err.Error(), "server closed idle connection")
		expectRetry(t, f, err, true)
	})
}

func TestRedirectThatLeadsNowhereIsNotRetried(t *testing.T) {
	inEachModeOnAFakeClock(t, func(t *testing.T, s settings) {
		s.retries = 1
		for _, location := range []string{"/again", "/%zz", "ftp://a.test/", "https:///path"} {
			f := connect(t, s, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Location", location)
				w.WriteHeader(http.StatusFound)
			})
			account, took := run(t, f, "http://a.test")
			tk.Contains(t, account, "failed: ")
			tk.Equal(t, "time in backoffs for "+account, took, 0)
		}
	})
}

func TestWrongSchemeIsNotRetried(t *testing.T) {
	url := strings.Replace(listen(t, http.NotFound), "http:", "https:", 1)
	start(t, url).expect(t, 1, ".*  failed: http: server gave HTTP response to HTTPS client\n", "fetch: .*\n")
}

func TestOnlyAHostThatMayExistIsRetried(t *testing.T) {
	for failure, want := range map[error]bool{
		&net.DNSError{Err: "no such host", IsNotFound: true}:        false,
		&net.DNSError{Err: "server misbehaving", IsTemporary: true}: true,
		&net.AddrError{Err: "invalid port"}:                         false,
	} {
		f := newFetcher(settings{limit: 1, retries: 1})
		f.transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Err: failure}
		}
		_, err := get(t.Context(), f.download, "http://a.test")
		expectRetry(t, f, err, want)
	}
}

func TestRetryAfterDateCountsFromTheClockOfTheServer(t *testing.T) {
	inEachModeOnAFakeClock(t, func(t *testing.T, s settings) {
		s.retries = 1
		for _, skew := range []time.Duration{-time.Minute, time.Minute} {
			var once sync.Once
			f := connect(t, s, func(w http.ResponseWriter, _ *http.Request) {
				once.Do(func() {
					now := time.Now().UTC().Add(skew)
					w.Header().Set("Date", now.Format(http.TimeFormat))
					w.Header().Set("Retry-After", now.Add(2*time.Second).Format(http.TimeFormat))
					w.WriteHeader(http.StatusTooManyRequests)
				})
			})
			_, took := run(t, f, "http://a.test")
			tk.Equal(t, "wait at a skew of "+skew.String(), took, 2*time.Second)
		}
	})
}

func TestRetriesOfAdaptiveOutlastAQuotaOfAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		f := connect(t, settings{limit: 64, retries: 10, adaptive: true}, func(w http.ResponseWriter, _ *http.Request) {
			if time.Since(start) < time.Minute {
				w.WriteHeader(http.StatusTooManyRequests)
			}
		})
		// A lone URL gets no help from the gaps that the refusals of others open.
		account, _ := run(t, f, "http://a.test")
		tk.Contains(t, account, "200 OK")

		start = time.Now()
		account, _ = run(t, f, slices.Repeat([]string{"http://b.test"}, 200)...)
		tk.Equal(t, "fetched", strings.Count(account, "200 OK"), 200)
	})
}
