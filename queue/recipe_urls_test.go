package queue_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

func TestURLListHasOneLimitForEverySpellingOfAHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests tk.Gauge
		w := newWeb(t, func(http.ResponseWriter, *http.Request, string, int) {
			defer requests.Enter()()
			time.Sleep(time.Second)
		})
		urls := slices.Concat(numbered("https://a.test/%d", 4), numbered("https://A.test/%d", 4), numbered("https://a.test:443/%d", 4))
		downloadAll(t.Context(), &http.Client{Transport: w.transport}, urls)
		tk.Equal(t, "requests", requests.Calls(), 12)
		tk.Equal(t, "most at once", requests.Peak(), 4)
	})
}

func TestURLListGetsPastAHostThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWeb(t, func(w http.ResponseWriter, r *http.Request, page string, _ int) {
			if r.Host == "dead.test" {
				<-r.Context().Done()
				panic(http.ErrAbortHandler)
			}
			io.WriteString(w, page)
		})
		urls := append(numbered("http://dead.test/%d", 40), "http://live.test/")
		bodies, errs := downloadAll(t.Context(), &http.Client{Transport: w.transport}, urls)
		tk.Equal(t, "the live host was asked at", fmt.Sprint(w.requests("live.test")), "[0s]")
		tk.Equal(t, "its body", string(bodies[40]), "live.test/")
		tk.Equal(t, "requests to the dead host", len(w.requests("dead.test")), 3*40)
		for _, err := range errs[:40] {
			tk.Is(t, err, context.DeadlineExceeded)
		}
	})
}

func TestURLListRetriesOnlyWhatMayGetBetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWeb(t, func(w http.ResponseWriter, _ *http.Request, page string, nth int) {
			switch {
			case page == "gone/":
				w.WriteHeader(http.StatusNotFound)
			case page == "busy/" && nth == 1:
				w.WriteHeader(http.StatusServiceUnavailable)
			case page == "cut/":
				w.Header().Set("Content-Length", "100")
			case page == "huge/":
				io.WriteString(w, strings.Repeat("x", 10<<20+1))
			}
			io.WriteString(w, "hello")
		})
		for host, want := range map[string]string{
			"gone": `1 "" cannot be downloaded: 404 Not Found`,
			"busy": `2 "hello" <nil>`,
			"cut":  `3 "" unexpected EOF`,
			"huge": `1 "" cannot be downloaded: more than 10485760 bytes`,
		} {
			bodies, errs := downloadAll(t.Context(), &http.Client{Transport: w.transport}, []string{"http://" + host})
			tk.Equal(t, "requests, body and error", fmt.Sprintf("%d %.9q %v", len(w.requests(host)), bodies[0], errs[0]), want)
		}
	})
}

func TestURLListFinishesWhatRunsAtShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWeb(t, func(_ http.ResponseWriter, r *http.Request, page string, _ int) {
			if page == "a.test/0" {
				<-r.Context().Done()
				panic(http.ErrAbortHandler)
			}
			time.Sleep(5 * time.Second)
		})
		start := time.Now()
		_, errs := downloadAll(endsAfter(t, time.Second), &http.Client{Transport: w.transport}, numbered("http://a.test/%d", 5))
		tk.Equal(t, "time", time.Since(start), 11*time.Second)
		for i, want := range []error{batch.ErrInterrupted, nil, nil, nil, batch.ErrNotStarted} {
			tk.Is(t, errs[i], want)
		}
	})
}

func TestURLListTakesASpaceInAQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWeb(t, func(w http.ResponseWriter, r *http.Request, _ string, _ int) { io.WriteString(w, r.FormValue("q")) })
		bodies, errs := downloadAll(t.Context(), &http.Client{Transport: w.transport}, []string{"http://a.test/?q=two words"})
		tk.Is(t, errs[0], nil)
		tk.Equal(t, "body", string(bodies[0]), "two words")
	})
}
