package queue_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A crawler: 16 requests in all and 2 to one host, a crawl delay, a depth limit, and
// retries that keep the whole host waiting for its Retry-After. It leaves out robots.txt
// and the parsing of HTML, and it follows links to any host, private ones too. It gives up
// on a host that only fails. One that answers now and then can hold up the end, so give the
// crawl a deadline if it must end.
func Example_crawler() {
	site := http.NewServeMux()
	site.Handle("/old", http.RedirectHandler("/new", http.StatusMovedPermanently))
	for path, links := range map[string]string{"/{$}": "/old /gone #top", "/new": "/ /too-deep"} {
		site.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, links) })
	}
	server := httptest.NewServer(site)
	defer server.Close()
	start, _ := url.Parse(server.URL)

	ctx := context.Background() // or signal.NotifyContext
	pages := crawl(ctx, http.DefaultTransport, start, 2, 10*time.Millisecond)
	for _, link := range slices.Sorted(maps.Keys(pages)) {
		fmt.Println(strings.TrimPrefix(link, server.URL), "at depth", pages[link].depth, pages[link].err)
	}
	// Output:
	// / at depth 0 <nil>
	// /gone at depth 1 404 Not Found
	// /new at depth 2 <nil>
	// /old at depth 1 <nil>
}

type page struct {
	depth int // of the shortest path to it
	links []*url.URL
	err   error // matches batch.ErrNotStarted or batch.ErrInterrupted if it is left to do
}

// crawl fetches each page within maxDepth links of start once, until ctx ends. A redirect
// counts as a link, so it keeps to the limit of its target, and no chain of them is endless.
func crawl(ctx context.Context, transport http.RoundTripper, start *url.URL, maxDepth int, delay time.Duration) map[string]*page {
	host := queue.PerKey[string](queue.New(16), 2)
	fetches := queue.NewGroup(ctx, batch.Wrap(fetchOrGiveUp(transport), batch.WithTimeout(time.Minute)))

	pages := map[string]*page{}
	var visit func(links []*url.URL, depth int)
	visit = func(links []*url.URL, depth int) {
		for _, u := range links {
			if p := pages[u.String()]; p == nil && depth <= maxDepth {
				pages[u.String()] = &page{depth: depth}
				h := host(u.Hostname())
				fetches.Add(h.WithSpacing(delay).WithRetry(retryPolitely(h)), u)
			} else if p != nil && depth < p.depth {
				// A shorter path has turned up, so links that were too deep may no longer be.
				p.depth = depth
				visit(p.links, depth+1)
			}
		}
	}

	visit([]*url.URL{normalize(*start)}, 0)
	for f := range fetches.Results() {
		p := pages[f.Item.String()]
		p.links, p.err = f.Value, f.Err
		visit(p.links, p.depth+1)
	}
	return pages
}

// A temporaryError is worth another attempt, after the wait that the host asks for.
type temporaryError struct {
	error
	retryAfter time.Duration
}

func (e temporaryError) Unwrap() error { return e.error }

const maxRetryAfter = 5 * time.Minute

// retryPolitely pauses host for a Retry-After. One above maxRetryAfter would hold up the end
// of the crawl, so the page fails instead.
func retryPolitely(host *queue.Queue) batch.RetryPolicy {
	return func(attempt int, err error) (time.Duration, bool) {
		var temporary temporaryError
		if !errors.As(err, &temporary) || temporary.retryAfter > maxRetryAfter {
			return 0, false
		}
		time.AfterFunc(temporary.retryAfter, host.Pause())
		return batch.Backoff(4, time.Second, time.Minute)(attempt, err)
	}
}

// fetchOrGiveUp returns a function that calls fetchLinks. Once a host's temporary errors in
// a row have cost half an hour, the rest of its pages fail without a request.
func fetchOrGiveUp(transport http.RoundTripper) func(context.Context, *url.URL) ([]*url.URL, error) {
	var costs sync.Map // by host, in nanoseconds
	return func(ctx context.Context, u *url.URL) ([]*url.URL, error) {
		entry, _ := costs.LoadOrStore(u.Hostname(), new(atomic.Int64))
		cost, start := entry.(*atomic.Int64), time.Now()
		if time.Duration(cost.Load()) >= 30*time.Minute {
			return nil, errors.New("gave up on a host that keeps failing")
		}
		links, err := fetchLinks(ctx, transport, u)
		if temporary := (temporaryError{}); errors.As(err, &temporary) {
			cost.Add(int64(time.Since(start) + min(max(temporary.retryAfter, 0), maxRetryAfter)))
		} else {
			cost.Store(0)
		}
		return links, err
	}
}

// normalize gives http://A.test:80#top and http://a.test/ the same spelling.
func normalize(u url.URL) *url.URL {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	u.Host = strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
	u.Path, u.Fragment = cmp.Or(u.Path, "/"), ""
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20") // net/http encodes only the path
	return &u
}

// fetchLinks returns the links in the first 10 MB of a page, or the target of its redirect.
func fetchLinks(ctx context.Context, transport http.RoundTripper, u *url.URL) (links []*url.URL, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	resp, err := transport.RoundTrip(req) // a Client would follow redirects
	if err != nil {
		return nil, temporaryError{error: err}
	}
	defer resp.Body.Close()

	var hrefs []string
	switch code, location := resp.StatusCode, resp.Header.Get("Location"); {
	case code == http.StatusOK:
		body, err := io.ReadAll(io.LimitReader(resp.Body, 10<<20))
		if err != nil {
			return nil, temporaryError{error: err}
		}
		hrefs = strings.Fields(string(body)) // stands for parsing HTML
	case code/100 == 3 && location != "":
		hrefs = []string{location}
	case code == http.StatusTooManyRequests || code >= 500:
		return nil, temporaryError{errors.New(resp.Status), retryAfter(resp.Header)}
	default:
		return nil, errors.New(resp.Status)
	}
	for _, href := range hrefs {
		if link, err := u.Parse(href); err == nil && (link.Scheme == "http" || link.Scheme == "https") {
			links = append(links, normalize(*link))
		}
	}
	return links, nil
}

// retryAfter returns the wait that a response asks for. A date counts from the Date of the
// response, if it has one, since the host's clock may differ from ours.
func retryAfter(header http.Header) time.Duration {
	until, untilErr := http.ParseTime(header.Get("Retry-After"))
	if sent, err := http.ParseTime(header.Get("Date")); err == nil && untilErr == nil {
		return until.Sub(sent)
	}
	return parseRetryAfter(header.Get("Retry-After"))
}

// parseRetryAfter reads a date, or a number of seconds.
func parseRetryAfter(value string) time.Duration {
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32) // 0 for what is no number, and too small to overflow
	return time.Duration(seconds) * time.Second
}
