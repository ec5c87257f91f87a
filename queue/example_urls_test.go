package queue_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A list of URLs, 32 at a time and 4 to one host, with retries. A host that is down
// holds no slot between attempts, and one that hangs at most 4. But that one holds up the
// end, by three minutes for every four of its URLs. Retry-After is left out, and a redirect
// counts against the host in the list, not its target's. The crawler handles all three. The
// bodies stay in memory.
func Example_urlList() {
	site := http.NewServeMux()
	site.HandleFunc("/docs/{name}", func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, r.PathValue("name")) })
	server := httptest.NewServer(site)
	defer server.Close()

	ctx := context.Background() // or signal.NotifyContext
	urls := []string{server.URL + "/docs/one", server.URL + "/gone", "localhost:8080/two", server.URL + "/docs/three"}
	bodies, errs := downloadAll(ctx, server.Client(), urls)
	for i := range urls {
		fmt.Printf("%q %v\n", bodies[i], errs[i])
	}
	// Output:
	// "one" <nil>
	// "" cannot be downloaded: 404 Not Found
	// "" cannot be downloaded: not an http:// or https:// URL
	// "three" <nil>
}

// downloadAll returns the body or the error of each URL, in the order of urls. When ctx
// ends, the downloads in flight get ten seconds to finish. The errors of those left to
// do match batch.ErrNotStarted or batch.ErrInterrupted.
func downloadAll(ctx context.Context, client *http.Client, urls []string) (bodies [][]byte, errs []error) {
	bodies, errs = make([][]byte, len(urls)), make([]error, len(urls))
	get := func(ctx context.Context, i int) ([]byte, error) { return download(ctx, client, urls[i]) }

	retry := func(attempt int, err error) (time.Duration, bool) {
		wait, again := batch.Backoff(3, time.Second, time.Minute)(attempt, err)
		return wait, again && !errors.Is(err, errPermanent)
	}
	host := queue.PerKey[string](queue.New(32).WithRetry(retry), 4)
	downloads := queue.NewGroup(ctx, batch.Wrap(get, batch.WithTimeout(time.Minute), batch.WithGrace(10*time.Second)))
	for i, link := range urls {
		downloads.Add(host(hostName(link)), i)
	}
	for d := range downloads.Results() {
		bodies[d.Item], errs[d.Item] = d.Value, d.Err
	}
	return bodies, errs
}

// hostName gives A.test and a.test:443 the same name, and so one limit. It is empty
// for what is no URL of the web.
func hostName(link string) string {
	u, err := url.Parse(link)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return ""
	}
	return strings.ToLower(u.Hostname())
}

// errPermanent marks the errors that another attempt would only repeat.
var errPermanent = errors.New("cannot be downloaded")

func download(ctx context.Context, client *http.Client, link string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, link, nil)
	if err != nil || hostName(link) == "" {
		return nil, fmt.Errorf("%w: not an http:// or https:// URL", errPermanent)
	}
	req.URL.RawQuery = strings.ReplaceAll(req.URL.RawQuery, " ", "%20") // net/http encodes only the path
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= 500 {
		return nil, errors.New(resp.Status)
	}
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%w: %s", errPermanent, resp.Status)
	}

	const maxSize = 10 << 20
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxSize+1))
	if err != nil {
		return nil, err
	}
	if len(body) > maxSize {
		return nil, fmt.Errorf("%w: more than %d bytes", errPermanent, maxSize)
	}
	return body, nil
}
