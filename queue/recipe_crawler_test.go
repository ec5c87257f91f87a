package queue_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

// crawl runs the example's crawler from https://a.test, with a crawl delay of a second.
func (w *web) crawl(ctx context.Context, maxDepth int) map[string]*page {
	return crawl(ctx, w.transport, &url.URL{Scheme: "https", Host: "a.test"}, maxDepth, time.Second)
}

func TestCrawlerKnowsAPageAndAHostInAnySpelling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWeb(t, func(w http.ResponseWriter, _ *http.Request, _ string, _ int) {
			io.WriteString(w, "#top https://A.test HTTPS://a.test:443/#end //A.TEST/x /x#y //a.test:8443/ mailto:a@a.test")
		})
		pages := w.crawl(t.Context(), 1)
		tk.Equal(t, "pages", fmt.Sprint(slices.Sorted(maps.Keys(pages))), "[https://a.test/ https://a.test/x https://a.test:8443/]")
		tk.Equal(t, "requests", fmt.Sprint(w.requests("")), "[0s 1s 2s]")
	})
}

func TestCrawlerObeysARetryAfterWithinReason(t *testing.T) {
	for _, c := range []struct{ retryAfter, requests, err string }{
		{"90", "[0s 1s 1m31s 1m32s]", "<nil>"},
		{"Sat, 01 Jan 2000 00:02:00 GMT", "[0s 1s 2m0s 2m1s]", "<nil>"}, // the fake clock starts at midnight
		{"64800", "[0s 1s 2s]", "429 Too Many Requests"},
		{"99999999999999999999", "[0s 1s 2s]", "429 Too Many Requests"},
	} {
		tk.Bubble(t, c.retryAfter, func(t *testing.T) {
			w := newWeb(t, func(w http.ResponseWriter, _ *http.Request, page string, nth int) {
				if page == "a.test/busy" && nth == 1 {
					w.Header().Set("Retry-After", c.retryAfter)
					w.WriteHeader(http.StatusTooManyRequests)
				}
				io.WriteString(w, "/busy /other")
			})
			pages := w.crawl(t.Context(), 1)
			tk.Equal(t, "requests", fmt.Sprint(w.requests("")), c.requests)
			tk.Equal(t, "error", fmt.Sprint(pages["https://a.test/busy"].err), c.err)
		})
	}
}

func TestCrawlerCountsARetryAfterFromTheClockOfTheHost(t *testing.T) {
	for _, skew := range []time.Duration{-time.Minute, time.Hour} {
		tk.Bubble(t, skew.String(), func(t *testing.T) {
			w := newWeb(t, func(w http.ResponseWriter, _ *http.Request, _ string, nth int) {
				if now := time.Now().UTC().Add(skew); nth == 1 {
					w.Header().Set("Date", now.Format(http.TimeFormat))
					w.Header().Set("Retry-After", now.Add(20*time.Second).Format(http.TimeFormat))
					w.WriteHeader(http.StatusTooManyRequests)
				}
			})
			w.crawl(t.Context(), 0)
			tk.Equal(t, "requests", fmt.Sprint(w.requests("")), "[0s 20s]")
		})
	}
}

// crawlBadHost crawls a page that links to 200 pages of bad.test, which serve answers. It
// returns how many of those were fetched, and how many were given up.
func crawlBadHost(t *testing.T, serve func(w http.ResponseWriter, r *http.Request, nth int)) (fetched, givenUp int) {
	w := newWeb(t, func(w http.ResponseWriter, r *http.Request, _ string, nth int) {
		if r.Host == "bad.test" {
			serve(w, r, nth)
		} else {
			io.WriteString(w, strings.Join(numbered("//bad.test/%d", 200), " "))
		}
	})
	pages := w.crawl(t.Context(), 1)
	for _, link := range numbered("https://bad.test/%d", 200) {
		if err := pages[link].err; err == nil {
			fetched++
		} else if strings.Contains(err.Error(), "gave up") {
			givenUp++
		}
	}
	return fetched, givenUp
}

func TestCrawlerGivesUpOnAHostThatOnlyCostsTime(t *testing.T) {
	for _, retryAfter := range []string{"300", "30", "64800", "no answer"} {
		tk.Bubble(t, retryAfter, func(t *testing.T) {
			start := time.Now()
			fetched, givenUp := crawlBadHost(t, func(w http.ResponseWriter, r *http.Request, _ int) {
				if retryAfter == "no answer" {
					<-r.Context().Done()
					panic(http.ErrAbortHandler)
				}
				w.Header().Set("Retry-After", retryAfter)
				w.WriteHeader(http.StatusServiceUnavailable)
			})
			tk.Equal(t, "fetched", fetched, 0)
			tk.AtLeast(t, "given up", givenUp, 180)
			tk.AtMost(t, "time", time.Since(start), 35*time.Minute)
		})
	}
}

func TestCrawlerKeepsAHostThatAnswersBetweenItsFailures(t *testing.T) {
	tk.Bubble(t, "each page is refused once", func(t *testing.T) {
		fetched, _ := crawlBadHost(t, func(w http.ResponseWriter, _ *http.Request, nth int) {
			if nth == 1 {
				w.Header().Set("Retry-After", "60")
				w.WriteHeader(http.StatusTooManyRequests)
			}
		})
		tk.Equal(t, "fetched", fetched, 200)
	})
	tk.Bubble(t, "the first ten pages are broken", func(t *testing.T) {
		fetched, _ := crawlBadHost(t, func(w http.ResponseWriter, r *http.Request, _ int) {
			if len(r.URL.Path) == len("/0") {
				w.WriteHeader(http.StatusInternalServerError)
			}
		})
		tk.Equal(t, "fetched", fetched, 190)
	})
}

func TestCrawlerFollowsALinkWithASpaceInItsQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWeb(t, func(w http.ResponseWriter, _ *http.Request, page string, _ int) {
			if page == "a.test/" {
				w.Header().Set("Location", "/search?q=two words")
				w.WriteHeader(http.StatusFound)
			}
		})
		w.crawl(t.Context(), 1)
		tk.Equal(t, "searches", len(w.requests("a.test/search")), 1)
	})
}

func TestCrawlerEndsAChainOfEverNewRedirects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWeb(t, func(w http.ResponseWriter, r *http.Request, _ string, _ int) {
			http.Redirect(w, r, r.URL.Path+"x", http.StatusFound)
		})
		w.crawl(endsAfter(t, time.Minute), 3)
		tk.Equal(t, "requests", fmt.Sprint(w.requests("")), "[0s 1s 2s 3s]")
	})
}

func TestCrawlerFindsPagesBehindAShortPathThatTurnsUpLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		links := map[string]string{
			"a.test/": "//slow.test/ /1", "slow.test/": "//a.test/hub",
			"a.test/1": "/2", "a.test/2": "/hub", "a.test/hub": "/leaf", "a.test/leaf": "/too-deep",
		}
		w := newWeb(t, func(w http.ResponseWriter, _ *http.Request, page string, _ int) {
			if page == "slow.test/" {
				time.Sleep(30 * time.Second)
			}
			io.WriteString(w, links[page])
		})
		depths := map[string]int{}
		for link, p := range w.crawl(t.Context(), 3) {
			depths[strings.TrimPrefix(link, "https://")] = p.depth
		}
		tk.Equal(t, "depths", fmt.Sprint(depths), "map[a.test/:0 a.test/1:1 a.test/2:2 a.test/hub:2 a.test/leaf:3 slow.test/:1]")
		tk.Equal(t, "requests", len(w.requests("")), len(depths))
	})
}

func TestCrawlerTellsFailuresFromWhatIsLeftAtShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWeb(t, func(w http.ResponseWriter, r *http.Request, page string, _ int) {
			switch {
			case page == "a.test/":
				io.WriteString(w, "//broken.test //slow.test/0 //slow.test/1 //slow.test/2")
				return
			case r.Host == "slow.test":
				<-r.Context().Done()
			}
			panic(http.ErrAbortHandler)
		})
		pages := w.crawl(endsAfter(t, 30*time.Second), 1)
		tk.Equal(t, "requests to the broken host", len(w.requests("broken.test")), 4)
		tk.Is(t, pages["https://broken.test/"].err, io.EOF)
		tk.IsNot(t, pages["https://broken.test/"].err, batch.ErrInterrupted)
		tk.Is(t, pages["https://slow.test/1"].err, batch.ErrInterrupted)
		tk.Is(t, pages["https://slow.test/2"].err, batch.ErrNotStarted)
	})
}
