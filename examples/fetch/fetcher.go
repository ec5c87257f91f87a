package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A fetcher decides when each URL is requested, and how often.
type fetcher struct {
	settings
	hosts    func(string) *queue.Queue // used only with -per-host or -adaptive
	progress io.Writer
}

// A job is one URL and what became of it. It needs no lock: its requests never overlap.
type job struct {
	url      string
	attempts int
	page     page
	err      error // nil, a *batch.ItemError, or why the job was cut short
}

func newFetcher(s settings) *fetcher {
	f := &fetcher{
		settings: s,
		hosts:    queue.PerKey[string](queue.New(s.limit), cmp.Or(s.perHost, s.limit)),
		progress: io.Discard,
	}
	if info, err := os.Stderr.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
		f.progress = os.Stderr
	}
	return f
}

// fetchAll fetches the URLs and prints a line for each.
func (f *fetcher) fetchAll(ctx context.Context, urls []string) error {
	jobs := make([]*job, len(urls))
	for i, url := range urls {
		jobs[i] = &job{url: url}
	}
	fetch := f.fetchPlain
	if f.perHost > 0 || f.adaptive {
		fetch = f.fetchByHost
	}
	err := fetch(ctx, jobs)

	fmt.Fprint(f.progress, "\r\x1b[K") // erase the line
	for _, j := range jobs {
		fmt.Printf("%s  %s", j.url, j.describe())
		if j.attempts > 1 {
			fmt.Printf(" (retries: %d)", j.attempts-1)
		}
		fmt.Println()
	}
	return err
}

// fetchPlain runs the jobs under one limit.
func (f *fetcher) fetchPlain(ctx context.Context, jobs []*job) error {
	opts := []batch.Option{batch.WithTimeout(f.timeout), batch.WithRetry(f.policy), batch.WithProgress(f.report)}
	if f.keepGoing {
		opts = append(opts, batch.ContinueOnError())
	}
	client := newClient(f.limit)
	pages, err := batch.Map(ctx, f.limit, jobs, func(ctx context.Context, j *job) (page, error) {
		j.attempts++
		return get(ctx, client, j.url)
	}, opts...)

	for i, j := range jobs {
		j.page, j.err = pages[i], batch.ErrorAt(err, i)
	}
	return err
}

var backoff = batch.Backoff(math.MaxInt, 100*time.Millisecond, 5*time.Second)

func (f *fetcher) policy(attempt int, err error) (wait time.Duration, retry bool) {
	wait, _ = backoff(attempt, err)
	return max(wait, retryAfter(err)), attempt <= f.retries && curable(err)
}

func (f *fetcher) report(p batch.Progress) {
	fmt.Fprintf(f.progress, "\r%d of %d done, %d failed", p.Done, p.Total, p.Failed)
}

func (j *job) describe() string {
	switch {
	case j.err == nil:
		return fmt.Sprintf("%v, %d bytes", j.page.status, j.page.size)
	case j.attempts == 0:
		return "never started"
	case cutShort(j.err):
		return "interrupted"
	}
	return fmt.Sprint("failed: ", errors.Unwrap(j.err))
}

// cutShort says whether err comes from the stop of the run, and so is no failure.
func cutShort(err error) bool {
	return errors.Is(err, batch.ErrInterrupted) || errors.Is(err, batch.ErrNotStarted)
}
