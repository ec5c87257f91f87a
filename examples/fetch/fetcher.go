package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A fetcher decides when each URL is requested, and how often.
type fetcher struct {
	settings
	transport *http.Transport
	progress  io.Writer

	// The queues for a host, used only with -per-host or -adaptive.
	jobsOf, requestsTo func(host string) *queue.Queue
}

func newFetcher(s settings) *fetcher {
	perHost := cmp.Or(s.perHost, s.limit)
	f := &fetcher{
		settings:   s,
		transport:  newTransport(s.limit),
		progress:   io.Discard,
		jobsOf:     queue.PerKey[string](queue.New(s.limit), perHost),
		requestsTo: queue.PerKey[string](queue.New(s.limit), perHost),
	}
	if info, err := os.Stderr.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
		f.progress = os.Stderr
	}
	return f
}

// fetchAll runs the jobs, and leaves in each what became of it.
func (f *fetcher) fetchAll(ctx context.Context, jobs []*job) {
	if f.perHost > 0 || f.adaptive {
		f.fetchByHost(ctx, jobs)
	} else {
		f.fetchPlain(ctx, jobs)
	}
	fmt.Fprint(f.progress, "\r\x1b[K") // erase the line
}

// fetchPlain runs the jobs under one limit.
func (f *fetcher) fetchPlain(ctx context.Context, jobs []*job) {
	opts := []batch.Option{batch.WithTimeout(f.timeout), batch.WithRetry(f.policy), batch.WithProgress(f.report)}
	if f.keepGoing {
		opts = append(opts, batch.ContinueOnError())
	}
	pages, err := batch.Map(ctx, f.limit, jobs, func(ctx context.Context, j *job) (page, error) {
		j.attempts++
		return get(ctx, f.download, j.url)
	}, opts...)

	for i, j := range jobs {
		j.page, j.err = pages[i], batch.FirstError(batch.ErrorAt(err, i)) // without the index
	}
}

// The ten retries of -adaptive take more than 80 seconds, so they outlast a quota of a minute.
var backoff = batch.Backoff(math.MaxInt, 200*time.Millisecond, time.Minute)

func (f *fetcher) policy(attempt int, err error) (wait time.Duration, retry bool) {
	wait, _ = backoff(attempt, err)
	return max(wait, retryAfter(err)), attempt <= f.retries && curable(err)
}

func (f *fetcher) report(p batch.Progress) {
	fmt.Fprintf(f.progress, "\r%d of %d done, %d failed", p.Done, p.Total, p.Failed)
}
