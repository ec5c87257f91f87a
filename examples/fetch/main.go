// Fetch downloads URLs a few at a time, and says what became of each.
//
// Usage:
//
//	fetch [flags] [URL...]
//
// With no URLs it fetches from a slow server of its own. Ctrl-C stops the run
// and still prints the account. The exit status is 0 if every URL was fetched,
// 1 if not, and 2 for a bad flag.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/batch/batch"
)

var (
	limit     = flag.Int("limit", 8, "most requests in flight at once")
	keepGoing = flag.Bool("keep-going", false, "fetch the other URLs after a failure")
	timeout   = flag.Duration("timeout", 30*time.Second, "time allowed for each attempt; 0 for no limit")
	retries   = flag.Int("retries", 2, "further attempts after a network error, a timeout, a 429 or a 5xx")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: fetch [flags] [URL...]")
		flag.PrintDefaults()
	}
	flag.Parse()
	require(*limit >= 1, "-limit must be at least 1")
	require(*timeout >= 0, "-timeout must not be negative")
	require(*retries >= 0, "-retries must not be negative")
	var urls []string
	for _, arg := range flag.Args() {
		require(!strings.HasPrefix(arg, "-"), arg+" must come before the URLs")
		urls = append(urls, strings.TrimSpace(arg))
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	var err error
	if len(urls) > 0 {
		err = fetchAll(ctx, urls)
	} else {
		site, start := newSite(), time.Now()
		err = fetchAll(ctx, site.urls())
		fmt.Printf("\ntook %v; %s\n", time.Since(start).Round(time.Millisecond), site.close())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func require(ok bool, problem string) {
	if !ok {
		fmt.Fprintln(os.Stderr, problem)
		flag.Usage()
		os.Exit(2)
	}
}

// fetchAll fetches the URLs and prints a line for each.
func fetchAll(ctx context.Context, urls []string) error {
	opts := []batch.Option{batch.WithTimeout(*timeout), batch.WithRetry(policy)}
	if *keepGoing {
		opts = append(opts, batch.ContinueOnError())
	}
	progress := io.Discard
	if info, err := os.Stderr.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
		progress = os.Stderr
	}
	opts = append(opts, batch.WithProgress(func(p batch.Progress) {
		fmt.Fprintf(progress, "\r%d of %d done, %d failed", p.Done, p.Total, p.Failed)
	}))

	jobs := make([]*job, len(urls))
	for i, url := range urls {
		jobs[i] = &job{url: url}
	}
	pages, err := batch.Map(ctx, *limit, jobs, fetch, opts...)

	fmt.Fprint(progress, "\r\x1b[K") // erase the line
	for i, j := range jobs {
		fmt.Printf("%s  %s", j.url, describe(pages[i], batch.ErrorAt(err, i)))
		if j.requests > 1 {
			fmt.Printf(" (retries: %d)", j.requests-1)
		}
		fmt.Println()
	}
	return err
}

var backoff = batch.Backoff(math.MaxInt, 100*time.Millisecond, 5*time.Second)

// policy retries only what a second request might cure.
func policy(attempt int, err error) (time.Duration, bool) {
	var s status
	curable := errors.As(err, &s) && (s >= 500 || s == http.StatusTooManyRequests) ||
		errors.As(err, new(*net.OpError)) || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	wait, _ := backoff(attempt, err)
	return wait, curable && attempt <= *retries
}

func describe(p page, err error) string {
	switch {
	case err == nil:
		return fmt.Sprintf("%v, %d bytes", p.status, p.size)
	case errors.Is(err, batch.ErrNotStarted):
		return "never started"
	case errors.Is(err, batch.ErrInterrupted):
		return "interrupted"
	}
	return fmt.Sprint("failed: ", errors.Unwrap(err))
}

type job struct {
	url      string
	requests int // needs no lock: the attempts at one item never overlap
}

type page struct {
	status status
	size   int64
}

// A status is an HTTP status code, and from 400 up also an error.
type status int

func (s status) Error() string { return fmt.Sprint(int(s), " ", http.StatusText(int(s))) }

func fetch(ctx context.Context, j *job) (page, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, j.url, nil)
	if err != nil {
		return page{}, err
	}
	j.requests++
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return page{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= 400 {
		return page{}, status(resp.StatusCode)
	}
	// The body is read here because ctx ends with the run.
	size, err := io.Copy(io.Discard, resp.Body)
	return page{status(resp.StatusCode), size}, err
}
