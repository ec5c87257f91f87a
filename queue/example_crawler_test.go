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
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A crawler: 16 requests in all and 2 to one host, a crawl delay, a depth limit, and
// retries that keep the whole host waiting for its Retry-After. It leaves out robots.txt
// and the parsing of HTML, and it follows links to any host, private ones too.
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
	fetch := func(ctx context.Context, u *url.URL) ([]*url.URL, error) { return fetchLinks(ctx, transport, u) }
	host := queue.PerKey[string](queue.New(16), 2)
	fetches := queue.NewGroup(ctx, batch.Wrap(fetch, batch.WithTimeout(time.Minute)))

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

// retryPolitely pauses host for a Retry-After. One of more than five minutes would hold up
// the end of the crawl, so the page fails instead, and each other page is still tried once.
func retryPolitely(host *queue.Queue) batch.RetryPolicy {
	return func(attempt int, err error) (time.Duration, bool) {
		var temporary temporaryError
		if !errors.As(err, &temporary) || temporary.retryAfter > 5*time.Minute {
			return 0, false
		}
		time.AfterFunc(temporary.retryAfter, host.Pause())
		return batch.Backoff(4, time.Second, time.Minute)(attempt, err)
	}
}

// normalize gives http://A.test:80#top and http://a.test/ the same spelling.
func normalize(u url.URL) *url.URL {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	u.Host = strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
	u.Path, u.Fragment = cmp.Or(u.Path, "/"), ""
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
		return nil, temporaryError{errors.New(resp.Status), parseRetryAfter(resp.Header.Get("Retry-After"))}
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

// parseRetryAfter reads a date, or a number of seconds.
func parseRetryAfter(value string) time.Duration {
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32) // 0 for what is no number, and too small to overflow
	return time.Duration(seconds) * time.Second
}
