// Fetch downloads URLs a few at a time, and says what became of each.
//
// Usage:
//
//	fetch [flags] [URL...]
//
// With no URLs it fetches from a slow server of its own, which with -adaptive also
// refuses requests above a number that it does not tell. Ctrl-C stops the run
// and still prints the account. The exit status is 0 if every URL was fetched,
// 1 if not, and 2 for a bad flag. A URL is fetched if its redirects end in a 2xx.
//
// To learn the library, start with fetcher.go, which uses batch.Map. Then hosts.go
// shows how package queue gives -per-host and -adaptive a limit for each host.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"
)

type settings struct {
	limit, perHost, retries int
	keepGoing, adaptive     bool
	timeout                 time.Duration
}

func main() {
	s, urls := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	f := newFetcher(s)
	var err error
	if len(urls) > 0 {
		err = f.fetchAll(ctx, urls)
	} else {
		site, start := newSite(s.adaptive), time.Now()
		err = f.fetchAll(ctx, site.urls())
		fmt.Printf("\ntook %v; %s\n", time.Since(start).Round(time.Millisecond), site.close())
		if s.adaptive {
			fmt.Printf("found a limit of %d; the server takes %d at once, and refused %d requests\n",
				f.host(site.server.URL).Stats().Limit, site.capacity, site.refused)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func parseFlags() (s settings, urls []string) {
	flag.IntVar(&s.limit, "limit", 8, "most requests in flight at once")
	flag.IntVar(&s.perHost, "per-host", 0, "most requests in flight to one host; 0 for no such limit")
	flag.BoolVar(&s.adaptive, "adaptive", false, "find each host's limit from its answers; -limit then defaults to 64 and -retries to 10")
	flag.BoolVar(&s.keepGoing, "keep-going", false, "fetch the other URLs after a failure")
	flag.DurationVar(&s.timeout, "timeout", 30*time.Second, "time allowed for each attempt; 0 for no limit")
	flag.IntVar(&s.retries, "retries", 2, "further attempts after a network error, a timeout, a 408, a 429 or a 5xx that may pass")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: fetch [flags] [URL...]")
		flag.PrintDefaults()
	}
	flag.Parse()
	if s.adaptive {
		given := map[string]bool{}
		flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
		if !given["limit"] {
			s.limit = 64
		}
		if !given["retries"] {
			s.retries = 10
		}
	}

	require(s.limit >= 1, "-limit must be at least 1")
	require(s.perHost >= 0, "-per-host must not be negative")
	require(s.timeout >= 0, "-timeout must not be negative")
	require(s.retries >= 0, "-retries must not be negative")
	for _, arg := range flag.Args() {
		require(!strings.HasPrefix(arg, "-"), arg+" must come before the URLs")
		urls = append(urls, strings.TrimSpace(arg))
	}
	return s, urls
}

func require(ok bool, problem string) {
	if !ok {
		fmt.Fprintln(os.Stderr, problem)
		flag.Usage()
		os.Exit(2)
	}
}
