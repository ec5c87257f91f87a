package queue_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing/fstest"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A polite crawler: 16 requests in all, 2 to one host, a crawl delay, and retries
// that keep the whole host waiting for as long as its Retry-After says.
func ExampleGroup_crawler() {
	start, names, closeSites := startSites()
	defer closeSites()
	ctx, cancel := context.WithCancel(context.Background()) // or signal.NotifyContext
	defer cancel()

	var host func(string) *queue.Queue
	backoff := batch.Backoff(4, 10*time.Millisecond, time.Minute)
	retry := func(attempt int, err error) (time.Duration, bool) {
		if busy, ok := err.(*busyError); ok {
			time.AfterFunc(busy.retryAfter, host(busy.host).Pause())
			return backoff(attempt, err)
		}
		return 0, false
	}
	host = queue.PerKey[string](queue.New(16).WithRetry(retry), 2)
	pages := queue.NewGroup(ctx, fetchLinks)

	seen := map[string]bool{}
	visit := func(u *url.URL) {
		if !seen[u.String()] {
			seen[u.String()] = true
			pages.Add(host(u.Host).WithSpacing(10*time.Millisecond), u)
		}
	}
	visit(start)

	var done, failed, left []string
	for page := range pages.Results() {
		switch name := names.Replace(page.Item.String()); {
		case page.Err == nil:
			done = append(done, name)
		case errors.Is(page.Err, batch.ErrInterrupted), errors.Is(page.Err, batch.ErrNotStarted):
			left = append(left, name)
		default:
			failed = append(failed, fmt.Sprint(name, ": ", page.Err))
		}
		if len(done)+len(failed) == 4 {
			cancel() // stands for Ctrl-C
		}
		for _, link := range page.Value {
			visit(link)
		}
	}
	slices.Sort(done)
	slices.Sort(left)
	fmt.Println("done:", done)
	fmt.Println("failed:", failed)
	fmt.Println("left to do:", left)
	// Output:
	// done: [a.test/ a.test/busy b.test/]
	// failed: [a.test/gone: 404 Not Found]
	// left to do: [a.test/archive b.test/video]
}

// A busyError says that a host wants to be left alone for a while.
type busyError struct {
	host       string
	retryAfter time.Duration
}

func (e *busyError) Error() string { return e.host + " is busy" }

// crawlClient does not follow redirects, which would get around the limit of their host.
var crawlClient = &http.Client{
	Timeout:       time.Minute,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// fetchLinks returns the links on a page, or the place that it redirects to.
func fetchLinks(ctx context.Context, page *url.URL) (links []*url.URL, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return nil, err
	}
	resp, err := crawlClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if target, err := resp.Location(); err == nil && resp.StatusCode/100 == 3 {
		return []*url.URL{target}, nil
	}
	if resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusServiceUnavailable {
		// Retry-After is in seconds, or a date. ParseUint gives 0 for what is no number.
		seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
		wait := time.Duration(seconds) * time.Second
		if date, err := http.ParseTime(resp.Header.Get("Retry-After")); err == nil {
			wait = time.Until(date)
		}
		return nil, &busyError{page.Host, wait}
	}
	if resp.StatusCode != http.StatusOK {
		return nil, errors.New(resp.Status)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, 10<<20))
	if err != nil {
		return nil, err
	}
	for href := range strings.FieldsSeq(string(body)) { // stands for parsing HTML
		if link, err := page.Parse(href); err == nil {
			links = append(links, link)
		}
	}
	return links, nil
}

// startSites starts two hosts to crawl. names gives their addresses fixed names.
func startSites() (start *url.URL, names *strings.Replacer, closeSites func()) {
	var asked atomic.Bool
	site := func(links map[string]string) *httptest.Server {
		return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch page := r.URL.Path; {
			case page == "/gone":
				w.WriteHeader(http.StatusNotFound)
			case page == "/busy" && !asked.Swap(true):
				w.Header().Set("Retry-After", "1")
				w.WriteHeader(http.StatusTooManyRequests)
			case links[page] == "":
				<-r.Context().Done() // a long download
			default:
				io.WriteString(w, links[page])
			}
		}))
	}
	b := site(map[string]string{"/": "/video"})
	a := site(map[string]string{"/": "/gone /busy " + b.URL + "/", "/busy": "/ /archive"})
	start, _ = url.Parse(a.URL + "/")
	return start, strings.NewReplacer(a.URL+"/", "a.test/", b.URL+"/", "b.test/"), func() { a.Close(); b.Close() }
}

// A parallel walk of a directory tree, eight folders at a time.
func ExampleNewGroup() {
	tree := fstest.MapFS{ // or os.DirFS(root)
		"go.mod":          {},
		"cmd/app/main.go": {},
		"docs/api.md":     {},
		"docs/img/a.png":  {},
	}
	q := queue.New(8)
	folders := queue.NewGroup(context.Background(), func(_ context.Context, dir string) ([]fs.DirEntry, error) {
		return fs.ReadDir(tree, dir)
	})
	folders.Add(q, ".")

	var files []string
	for folder := range folders.Results() {
		if folder.Err != nil {
			fmt.Println(folder.Item, folder.Err)
		}
		for _, entry := range folder.Value {
			if name := path.Join(folder.Item, entry.Name()); entry.IsDir() {
				folders.Add(q, name)
			} else {
				files = append(files, name)
			}
		}
	}
	slices.Sort(files)
	fmt.Println(files)
	// Output: [cmd/app/main.go docs/api.md docs/img/a.png go.mod]
}

// Each page of a listing names the next.
func ExampleGroup_Add() {
	next := map[string]string{"first": "c81f", "c81f": "9a0e"}
	q := queue.New(4)
	pages := queue.NewGroup(context.Background(), func(_ context.Context, cursor string) (string, error) {
		return next[cursor], nil // stands for a request
	})
	pages.Add(q, "first")
	for page := range pages.Results() {
		fmt.Println(page.Item, page.Err)
		if page.Value != "" {
			pages.Add(q, page.Value)
		}
	}
	// Output:
	// first <nil>
	// c81f <nil>
	// 9a0e <nil>
}

// Stop at the first failure, and then list what is left to do.
func ExampleGroup_Results() {
	uploads := queue.NewGroup(context.Background(), func(ctx context.Context, file string) (int, error) {
		if file == "corrupt" {
			return 0, errors.New("bad checksum")
		}
		<-ctx.Done() // stands for a long upload
		return 0, ctx.Err()
	})
	q := queue.New(1)
	for _, file := range []string{"corrupt", "huge", "last"} {
		uploads.Add(q, file)
	}
	for upload := range uploads.Results() {
		if upload.Err != nil {
			fmt.Println(upload.Item, "failed:", upload.Err)
			break
		}
	}

	var left []string
	for upload := range uploads.Results() {
		if upload.Err != nil {
			left = append(left, upload.Item)
		}
	}
	slices.Sort(left)
	fmt.Println("left:", left)
	// Output:
	// corrupt failed: bad checksum
	// left: [huge last]
}

func ExampleGroup_StopOnError() {
	q := queue.New(1)
	numbers := queue.NewGroup(context.Background(), func(_ context.Context, s string) (int, error) { return strconv.Atoi(s) })
	numbers.StopOnError()
	for _, s := range []string{"1", "two", "3"} {
		numbers.Add(q, s)
	}
	for r := range numbers.Results() {
		fmt.Println(r.Item, r.Err == nil, errors.Is(r.Err, batch.ErrNotStarted))
	}
	// Output:
	// 1 true false
	// two false false
	// 3 false true
}
