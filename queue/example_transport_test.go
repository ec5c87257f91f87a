package queue_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/batch/batch/queue"
)

var errTooManyRequests = errors.New("429")

// A hostLimiter is an http.RoundTripper that limits the open responses of each host.
// It does not retry, so its callers see each 429.
type hostLimiter struct {
	host func(string) *queue.Queue
	next http.RoundTripper
}

func (l hostLimiter) RoundTrip(req *http.Request) (*http.Response, error) {
	host := l.host(strings.ToLower(req.URL.Host))
	release, err := host.WithAdaptiveLimit(func(err error) bool { return err == errTooManyRequests }).Acquire(req.Context())
	if err != nil {
		if req.Body != nil {
			req.Body.Close() // a RoundTripper must, also when it fails
		}
		return nil, err
	}
	resp, err := l.next.RoundTrip(req)
	switch {
	case err != nil:
		release(err)
	case resp.StatusCode == http.StatusTooManyRequests:
		release(errTooManyRequests)
	case req.Method == http.MethodHead, resp.Body == http.NoBody:
		release(nil) // callers often leave an empty body unclosed
	case resp.StatusCode == http.StatusSwitchingProtocols:
		release(nil) // its body is a connection to write to, which a wrapper would hide
	default:
		resp.Body = releasingBody{resp.Body, release}
	}
	return resp, err
}

type releasingBody struct {
	io.ReadCloser
	release func(error)
}

func (b releasingBody) Close() error {
	defer b.release(nil) // a second Close releases nothing
	return b.ReadCloser.Close()
}

// A request holds its slot until the body of its response is closed, which is long after
// RoundTrip has returned. Each host finds its own limit, of at most four.
func ExampleQueue_Acquire() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	defer server.Close()

	q := queue.New(64)
	client := &http.Client{Transport: hostLimiter{queue.PerKey[string](q, 4), http.DefaultTransport}}
	resp, err := client.Get(server.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("slots in use while the body is open:", q.Stats().Running)
	resp.Body.Close()
	fmt.Println("and once it is closed:", q.Stats().Running)
	// Output:
	// slots in use while the body is open: 1
	// and once it is closed: 0
}
