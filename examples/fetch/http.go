package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// newClient returns a client that keeps a connection for each request in flight.
// The default keeps two for each host, and opens the others anew each time.
func newClient(limit int) *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = limit
	transport.MaxIdleConns = max(transport.MaxIdleConns, limit)
	return &http.Client{Transport: transport}
}

type page struct {
	status status
	size   int64
}

type status int

func (s status) String() string { return fmt.Sprint(int(s), " ", http.StatusText(int(s))) }

// temporary says whether the same request might get another status later.
func (s status) temporary() bool {
	switch s {
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported, http.StatusVariantAlsoNegotiates,
		http.StatusInsufficientStorage, http.StatusLoopDetected, http.StatusNotExtended,
		http.StatusNetworkAuthenticationRequired:
		return false // a person has to act first
	}
	return s >= 500 // RFC 9110, section 15: an unknown 5xx counts as a 500
}

// A statusError is a final response whose status is not 2xx.
type statusError struct {
	status     status
	retryAfter string
}

func (e *statusError) Error() string { return e.status.String() }

func get(ctx context.Context, client *http.Client, url string) (page, error) {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return page{}, err
	}
	return send(ctx, client, req)
}

func send(ctx context.Context, client *http.Client, req *http.Request) (page, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	resp, err := client.Do(req.WithContext(ctx))
	if err != nil {
		return page{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode < 200 {
		// The body of a 101 is the bare connection, and no context ends a read of that.
		return page{}, &statusError{status: status(resp.StatusCode)}
	}
	if resp.StatusCode >= 300 { // a 3xx that comes this far is one that cannot be followed
		// A connection is reused only if its body was read to the end. That is not
		// worth much time or many bytes.
		defer time.AfterFunc(200*time.Millisecond, cancel).Stop()
		io.CopyN(io.Discard, resp.Body, 1<<20)
		return page{}, &statusError{status(resp.StatusCode), resp.Header.Get("Retry-After")}
	}
	// The body is read here because ctx ends with the run.
	size, err := io.Copy(io.Discard, resp.Body)
	return page{status(resp.StatusCode), size}, err
}

// overloaded says whether err means that the host has too much to do.
func overloaded(err error) bool {
	var response *statusError
	if errors.As(err, &response) {
		return response.status == http.StatusTooManyRequests || response.status == http.StatusServiceUnavailable
	}
	var network net.Error // a TLS handshake timeout is one, but no DeadlineExceeded
	return errors.Is(err, context.DeadlineExceeded) || errors.As(err, &network) && network.Timeout()
}

// curable says whether a second request might go better.
func curable(err error) bool {
	var response *statusError
	if errors.As(err, &response) {
		return response.status.temporary()
	}
	return overloaded(err) || errors.As(err, new(*net.OpError)) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.As(err, new(streamError)) || strings.Contains(err.Error(), "server sent GOAWAY") // has no exported type
}

// A streamError is a reset HTTP/2 stream. net/http does not export its own type, but
// lets errors.As fill any struct with these fields.
type streamError struct {
	StreamID, Code uint32
	Cause          error
}

func (e streamError) Error() string { return fmt.Sprint("stream error ", e.Code) }

const maxRetryAfter = time.Minute

// retryAfter returns how long the server asked to be left alone, up to a minute.
func retryAfter(err error) time.Duration {
	var response *statusError
	if !errors.As(err, &response) {
		return 0
	}
	if date, err := http.ParseTime(response.retryAfter); err == nil {
		return min(time.Until(date), maxRetryAfter)
	}
	// This gives 0 for what is no number, and 65,535 for a larger one.
	seconds, _ := strconv.ParseUint(response.retryAfter, 10, 16)
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}
