package main

import (
	"context"
	"net/http"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// fetchByHost runs the jobs under a limit for each host, and one for all.
func (f *fetcher) fetchByHost(ctx context.Context, jobs []*job) {
	group := queue.NewGroup(ctx, func(ctx context.Context, j *job) (page, error) {
		j.attempts++
		return get(ctx, f.limitRequests(), j.url)
	})
	if !f.keepGoing {
		group.StopOnError()
	}
	for _, j := range jobs {
		host := f.jobsOf(j.host).WithRetry(f.policy)
		if f.adaptive {
			host = host.WithAdaptiveLimit(overloaded)
		}
		group.Add(host, j)
	}

	progress := batch.Progress{Total: len(jobs)}
	for result := range group.Results() {
		j := result.Item
		j.page, j.err = result.Value, result.Err
		if j.failed() {
			progress.Failed++
		}
		progress.Done++
		f.report(progress)
	}
}

// limitRequests returns the transport for one attempt at a job. A job has a slot of the
// host in its URL, but a redirect can lead to any other. So each request also takes a
// slot of the host that it goes to. Those belong to a second queue: in the first, two
// jobs that were redirected to each other's host would deadlock. A job keeps its own
// slot while it waits, so many redirects to one busy host can fill -limit.
func (f *fetcher) limitRequests() roundTripper {
	timeLeft := f.timeout // the requests share it, and waiting for a slot uses none
	return func(req *http.Request) (resp *http.Response, err error) {
		name := hostName(req.URL)
		host := f.requestsTo(name)
		if f.adaptive && req.Response != nil { // the first queue adapts to the host of the first request
			host = host.WithAdaptiveLimit(overloaded)
		}
		err = host.Do(req.Context(), func(ctx context.Context) error {
			if f.timeout > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, timeLeft)
				defer cancel()
			}
			start := time.Now()
			resp, err = f.download(req.WithContext(ctx))
			timeLeft -= time.Since(start)

			// The request still has its slot, so no other starts before the pause.
			if wait := retryAfter(err); wait > 0 && curable(err) {
				time.AfterFunc(wait, host.Pause())
				time.AfterFunc(wait, f.jobsOf(name).Pause())
			}
			return err
		})
		return resp, err
	}
}
