package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"
)

// newTransport returns a transport that keeps a connection for each request in flight.
// The default keeps two for each host, and opens the others anew each time.
func newTransport(limit int) *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = limit
	transport.MaxIdleConns = max(transport.MaxIdleConns, limit)
	return transport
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
	status status
	header http.Header
}

func (e *statusError) Error() string { return e.status.String() }

// A roundTripper makes a single request. A client calls it again for each redirect.
type roundTripper func(*http.Request) (*http.Response, error)

func (send roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return send(req) }

// get makes one attempt at rawURL, in which net/http follows the redirects. send must
// answer as download does.
func get(ctx context.Context, send roundTripper, rawURL string) (page, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, rawURL, nil)
	if err != nil {
		return page{}, err
	}
	resp, err := (&http.Client{Transport: send}).Do(req)
	if err != nil {
		return page{}, errors.Unwrap(err) // a *url.Error quotes the last redirect, which may be a signed link
	}
	if resp.StatusCode >= 300 { // a 3xx that comes this far is one that cannot be followed
		return page{}, &statusError{status: status(resp.StatusCode)}
	}
	return page{status(resp.StatusCode), resp.ContentLength}, nil
}

// net/http sends a query as it is, also with what RFC 3986, section 3.4, does not allow.
var notInQuery = regexp.MustCompile(`[^\w.~!$&'()*+,;=:@/?%-]`)

// download makes a single request and reads its body, so the server is done with it when
// download returns. Only the size of the body is kept, in ContentLength. A status other
// than 2xx or 3xx is an error.
func (f *fetcher) download(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	req = req.Clone(ctx)
	req.URL.RawQuery = notInQuery.ReplaceAllStringFunc(req.URL.RawQuery, url.PathEscape)
	req.Header.Del("Referer") // after a redirect it holds the previous URL, with any token in its query
	resp, err := f.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode < 200:
		// The body of a 101 is the bare connection, and no context ends a read of that.
	case resp.StatusCode < 300:
		if resp.ContentLength, err = io.Copy(io.Discard, resp.Body); err != nil {
			return nil, err
		}
	default:
		// A connection is reused only if its body was read to the end. That is not
		// worth much time or many bytes.
		defer time.AfterFunc(200*time.Millisecond, cancel).Stop()
		io.CopyN(io.Discard, resp.Body, 1<<20)
	}
	if resp.StatusCode < 200 || resp.StatusCode >= 400 {
		return nil, &statusError{status(resp.StatusCode), resp.Header}
	}
	resp.Body = http.NoBody
	return resp, nil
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

// net/http has no types for these errors, each of a redirect that cannot be followed.
var badRedirect = regexp.MustCompile(`^(stopped after \d+ redirects|failed to parse Location|unsupported protocol|http: no Host)`)

// curable says whether a second request might go better. It lists what is permanent,
// because a connection can break in more ways than a list would hold.
func curable(err error) bool {
	var response *statusError
	if errors.As(err, &response) {
		return response.status.temporary()
	}
	var dns *net.DNSError
	permanent := errors.As(err, &dns) && dns.IsNotFound || errors.As(err, new(*net.AddrError)) ||
		errors.As(err, new(*tls.CertificateVerificationError)) || errors.Is(err, http.ErrSchemeMismatch)
	return !permanent && !badRedirect.MatchString(err.Error())
}

const maxRetryAfter = time.Minute

// retryAfter returns how long the server asked to be left alone, up to a minute.
func retryAfter(err error) time.Duration {
	var response *statusError
	if !errors.As(err, &response) {
		return 0
	}
	if date, err := http.ParseTime(response.header.Get("Retry-After")); err == nil {
		sent, _ := http.ParseTime(response.header.Get("Date")) // the server's clock may differ from ours
		return min(date.Sub(cmp.Or(sent, time.Now())), maxRetryAfter)
	}
	// This gives 0 for what is no number, and 65,535 for a larger one.
	seconds, _ := strconv.ParseUint(response.header.Get("Retry-After"), 10, 16)
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}
