package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A fetcher decides when each URL is requested, and how often.
type fetcher struct {
	settings
	client *http.Client
	all    *queue.Queue // used only with -per-host or -adaptive
	hosts  func(string) *queue.Queue
}

type job struct {
	url      string
	requests int // needs no lock: the attempts at one item never overlap
}

func newFetcher(s settings) *fetcher {
	all := queue.New(s.limit)
	return &fetcher{s, newClient(s.limit), all, queue.PerKey[string](all, cmp.Or(s.perHost, s.limit))}
}

// fetchAll fetches the URLs and prints a line for each.
func (f *fetcher) fetchAll(ctx context.Context, urls []string) error {
	opts := []batch.Option{batch.WithRetry(f.policy)}
	if f.keepGoing {
		opts = append(opts, batch.ContinueOnError())
	}
	progress := io.Discard
	if info, err := os.Stderr.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
		progress = os.Stderr
	}
	opts = append(opts, batch.WithProgress(func(p batch.Progress) {
		fmt.Fprintf(progress, "\r%d of %d done, %d failed", p.Done, p.Total, p.Failed)
	}))

	limit, attempt := f.limit, batch.Wrap(f.request, batch.WithTimeout(f.timeout))
	if f.perHost > 0 || f.adaptive {
		// The queue sets the limits. If Map did too, the URLs that wait for a busy host
		// would use up its slots.
		limit, attempt = len(urls), f.queued(attempt)
	}
	jobs := make([]*job, len(urls))
	for i, url := range urls {
		jobs[i] = &job{url: url}
	}
	pages, err := batch.Map(ctx, limit, jobs, attempt, opts...)

	fmt.Fprint(progress, "\r\x1b[K") // erase the line
	for i, j := range jobs {
		fmt.Printf("%s  %s", j.url, j.describe(pages[i], batch.ErrorAt(err, i)))
		if j.requests > 1 {
			fmt.Printf(" (retries: %d)", j.requests-1)
		}
		fmt.Println()
	}
	return err
}

func (f *fetcher) request(ctx context.Context, j *job) (page, error) {
	j.requests++
	return get(ctx, f.client, j.url)
}

// queued makes each attempt wait for its host. The timeout is inside the slot, and
// the retry outside.
func (f *fetcher) queued(attempt func(context.Context, *job) (page, error)) func(context.Context, *job) (page, error) {
	return func(ctx context.Context, j *job) (p page, err error) {
		host := f.host(j.url)
		if !f.keepGoing {
			// Retries go first, or a dead host would get all of its URLs before the run stopped.
			host = host.WithPriority(j.requests)
		}
		err = host.Do(ctx, func(ctx context.Context) error {
			p, err = attempt(ctx, j)
			if wait := retryAfter(err); wait > 0 && curable(err) {
				time.AfterFunc(wait, host.Pause())
			}
			if err != nil && !f.keepGoing && !f.willRetry(j.requests, err) {
				f.all.Pause() // or the next URL would get this slot before Map has stopped
			}
			return err
		})
		return p, err
	}
}

// host returns the queue for the host of a URL.
func (f *fetcher) host(rawURL string) *queue.Queue {
	name := "" // the request will say what is wrong with the URL
	if u, err := url.Parse(rawURL); err == nil {
		name = strings.ToLower(u.Host)
	}
	if f.adaptive {
		return f.hosts(name).WithAdaptiveLimit(overloaded)
	}
	return f.hosts(name)
}

var backoff = batch.Backoff(math.MaxInt, 100*time.Millisecond, 5*time.Second)

func (f *fetcher) policy(attempt int, err error) (time.Duration, bool) {
	wait, _ := backoff(attempt, err)
	return max(wait, retryAfter(err)), f.willRetry(attempt, err)
}

func (f *fetcher) willRetry(attempt int, err error) bool { return attempt <= f.retries && curable(err) }

func (j *job) describe(p page, err error) string {
	switch interrupted := errors.Is(err, batch.ErrInterrupted); {
	case err == nil:
		return fmt.Sprintf("%v, %d bytes", p.status, p.size)
	case errors.Is(err, batch.ErrNotStarted), interrupted && j.requests == 0: // it waited for its host
		return "never started"
	case interrupted:
		return "interrupted"
	}
	return fmt.Sprint("failed: ", errors.Unwrap(err))
}
