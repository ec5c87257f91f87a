package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A visit is a job on its way from host to host, as its redirects lead it.
type visit struct {
	*job
	index      int
	next       *http.Request // from the last redirect; nil before the first
	redirected bool          // the last answer was a redirect, so the attempt goes on
	spent      time.Duration // by this attempt, without its waits for a host
	fatal      error         // its failure, if that stopped the run
}

// fetchByHost runs the jobs under a limit for each host. Every request is an item of
// a group, and a redirect adds one for the host that it leads to. A request that waited
// for that host instead, holding the slot of its own, could deadlock.
func (f *fetcher) fetchByHost(ctx context.Context, jobs []*job) error {
	client := newClient(f.limit)
	client.CheckRedirect = returnRedirect
	run, stop := context.WithCancel(ctx)
	defer stop()

	requests := queue.NewGroup(run, func(ctx context.Context, v *visit) (page, error) {
		return v.request(ctx, client, f.timeout)
	})
	add := func(host *queue.Queue, v *visit) {
		requests.Add(host.WithRetry(f.hostPolicy(host, v, stop)), v)
	}
	for i, j := range jobs {
		add(f.host(j.url), &visit{job: j, index: i})
	}

	var account batch.Error // the kind of error that Map returns
	progress := batch.Progress{Total: len(jobs)}
	for result := range requests.Results() {
		v := result.Item
		v.page, v.err = result.Value, cmp.Or(v.fatal, result.Err)
		switch {
		case cutShort(v.err):
			continue
		case v.err != nil:
			failure := &batch.ItemError{Index: v.index, Err: v.err}
			v.err, account.Failures = failure, append(account.Failures, failure)
			if v.fatal != nil && account.Cause == nil {
				account.Cause = failure
			}
			progress.Failed++
		case v.redirected:
			// It goes first, so that what has been begun is finished before more is.
			add(f.host(v.next.URL.String()).WithPriority(1), v)
			continue
		}
		progress.Done++
		f.report(progress)
	}
	return runError(ctx, &account, progress.Done < progress.Total)
}

// runError completes account, and returns it as Map would: nil if all went well.
func runError(ctx context.Context, account *batch.Error, unfinished bool) error {
	if unfinished && account.Cause == nil {
		account.Cause = ctx.Err()
		if cause := context.Cause(ctx); cause != ctx.Err() {
			account.Cause = fmt.Errorf("%w: %w", ctx.Err(), cause)
		}
	}
	if account.Cause == nil && len(account.Failures) == 0 {
		return nil
	}
	slices.SortFunc(account.Failures, func(a, b *batch.ItemError) int { return a.Index - b.Index })
	return account
}

// request makes the next request of v. A redirect is no error, and the requests of an
// attempt share its timeout.
func (v *visit) request(ctx context.Context, client *http.Client, timeout time.Duration) (p page, err error) {
	if !v.redirected {
		v.attempts++
		v.spent = 0
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout-v.spent)
		defer cancel()
	}
	start := time.Now()
	if v.next == nil {
		p, err = get(ctx, client, v.url)
	} else {
		p, err = send(ctx, client, v.next)
	}
	v.spent += time.Since(start)

	next := nextRequest(err)
	if v.redirected = next != nil; v.redirected {
		v.next, err = next, nil
	}
	return p, err
}

// hostPolicy returns the retry policy for a request of v. The queue asks it while the
// request still has its slot, so a pause or a stop comes before the next one can start.
func (f *fetcher) hostPolicy(host *queue.Queue, v *visit, stop func()) batch.RetryPolicy {
	return func(_ int, err error) (time.Duration, bool) {
		if wait := retryAfter(err); wait > 0 && curable(err) {
			resume := host.Pause()
			time.AfterFunc(wait, resume)
		}
		wait, retry := f.policy(v.attempts, err) // -retries is for the URL, not for each redirect
		if !retry && !f.keepGoing {
			v.fatal = err // after the stop, the group reports it as interrupted
			stop()
		}
		return wait, retry
	}
}

// host returns the queue for the host of a URL.
func (f *fetcher) host(rawURL string) *queue.Queue {
	host := f.hosts(hostName(rawURL))
	if f.adaptive {
		return host.WithAdaptiveLimit(overloaded)
	}
	return host
}

var defaultPorts = map[string]string{"http": ":80", "https": ":443"}

// hostName returns the host and port of a URL in their normal form: see RFC 9110,
// section 4.2.3.
func hostName(rawURL string) string {
	u, err := url.Parse(rawURL)
	if err != nil {
		return "" // the request will say what is wrong with the URL
	}
	name := strings.TrimSuffix(strings.ToLower(u.Host), ":")
	return strings.TrimSuffix(name, defaultPorts[u.Scheme])
}
