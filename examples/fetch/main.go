// Fetch downloads URLs a few at a time, and says what became of each.
//
// Usage:
//
//	fetch [flags] [URL...]
//
// A URL starts with http:// or https://, and is fetched if its redirects end in a 2xx.
// With no URLs it fetches from a slow server of its own, which with -adaptive also
// refuses requests above a number that it does not tell. It does not read standard input.
//
// Ctrl-C or SIGTERM stops the run and still prints the account. The exit status is 0 if
// every URL was fetched and the account was written, 1 if not, and 2 for a bad flag or URL.
//
// To learn the library, start with fetcher.go, which uses batch.Map. Then hosts.go
// shows how a queue.Group gives -per-host and -adaptive a limit for each host.
package main

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

type settings struct {
	limit, perHost, retries int
	keepGoing, adaptive     bool
	timeout                 time.Duration
}

func main() {
	s, jobs := parseFlags()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// If the output is blocked, a later signal must end the program. It has to be a while
	// later, because timeout(1) sends its signal twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })

	f, out := newFetcher(s), bufio.NewWriter(os.Stdout)
	var summary string
	if len(jobs) > 0 {
		f.fetchAll(ctx, jobs)
	} else {
		fmt.Fprintln(os.Stderr, "fetch: no URLs given, so fetching from a slow server of its own. "+
			"Give URLs as arguments, not on standard input: fetch URL... or xargs fetch <urls.txt")
		site, start := newSite(s.adaptive), time.Now()
		jobs = site.jobs()
		f.fetchAll(ctx, jobs)
		summary = fmt.Sprintf("\ntook %v; %s\n", time.Since(start).Round(time.Millisecond), site.close())
		if s.adaptive {
			summary += fmt.Sprintf("found a limit of %d; the server takes %d at once, and refused %d requests\n",
				f.jobsOf(jobs[0].host).Stats().Limit, site.capacity, site.refused)
		}
	}
	err := printAccount(ctx, out, jobs)
	out.WriteString(summary)
	if err := cmp.Or(out.Flush(), err); err != nil { // Flush also reports an earlier write that failed
		fmt.Fprintln(os.Stderr, "fetch:", printable(err.Error()))
		os.Exit(1)
	}
}

func parseFlags() (s settings, jobs []*job) {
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
		s.limit, s.retries = 64, 10
		flag.Parse() // again, so that the flags that were given replace these defaults
	}

	require(s.limit >= 1, "-limit must be at least 1")
	require(s.perHost >= 0, "-per-host must not be negative")
	require(s.timeout >= 0, "-timeout must not be negative")
	require(s.retries >= 0, "-retries must not be negative")
	for _, arg := range flag.Args() {
		require(!strings.HasPrefix(arg, "-") || arg == "-", arg+" must come before the URLs")
		// xargs passes on the byte order mark of a file, and the CR of each line, a blank one too.
		if url := strings.TrimSpace(strings.TrimPrefix(arg, "\ufeff")); url != "" || arg == "" {
			j, err := newJob(url)
			require(err == nil, fmt.Sprint(err))
			jobs = append(jobs, j)
		}
	}
	return s, jobs
}

func require(ok bool, problem string) {
	if !ok {
		fmt.Fprintln(os.Stderr, printable(problem))
		flag.Usage()
		os.Exit(2)
	}
}
