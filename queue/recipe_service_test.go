package queue_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	tk "github.com/batch/batch/internal/testkit"
)

// askService runs the example's service at a limit of 1, and sends it n requests at once. It
// returns the status and the time of each answer, and what the service returned.
func askService(t *testing.T, shutdown context.Context, n int, render work) (answers string, _ error) {
	listener, transport := listen(t)
	start, each := time.Now(), make([]string, n)
	var clients sync.WaitGroup
	for i := range n {
		clients.Go(func() {
			each[i] = "cut off"
			if resp, err := (&http.Client{Transport: transport}).Get("http://service/reports/sales"); err == nil {
				resp.Body.Close()
				each[i] = fmt.Sprint(resp.StatusCode, " at ", time.Since(start).Truncate(time.Second))
			}
		})
	}
	err := serveReports(shutdown, listener, 1, func(ctx context.Context, name string) (string, error) { return name, render(ctx) })
	clients.Wait()
	slices.Sort(each)
	return strings.Join(each, ", "), err
}

// captureLog collects what the service logs during the test.
func captureLog(t *testing.T) *strings.Builder {
	logged := new(strings.Builder)
	log.SetOutput(logged)
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	return logged
}

func TestServiceShedsLoadAndFinishesTheRestAtShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers, err := askService(t, endsAfter(t, time.Second), 5, func(ctx context.Context) error { return tk.Sleep(ctx, 2*time.Second) })
		tk.Equal(t, "answers", answers, "200 at 2s, 200 at 4s, 200 at 6s, 503 at 0s, 503 at 0s")
		tk.Is(t, err, nil)
	})
}

func TestServiceDoesNotAnswer200WhenItsWorkFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logged, attempts := captureLog(t), 0
		answers, _ := askService(t, endsAfter(t, time.Minute), 1, func(context.Context) error { attempts++; return tk.ErrBoom })
		tk.Equal(t, "answers", answers, "500 at 0s")
		tk.Equal(t, "attempts", attempts, 1)
		tk.Contains(t, logged.String(), "/reports/sales", "boom")
	})
}

func TestServiceHasRoomForGoodRequestsAmongManyThatFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		captureLog(t)
		listener, transport := listen(t)
		statuses := make(chan string, 200)
		for i := range cap(statuses) {
			time.AfterFunc(time.Duration(i)*5*time.Millisecond, func() {
				name := []string{"good", "bad"}[i%2]
				resp, err := (&http.Client{Transport: transport}).Get("http://service/reports/" + name)
				if tk.Is(t, err, nil); err == nil {
					resp.Body.Close()
					statuses <- fmt.Sprint(name, " ", resp.StatusCode)
				}
			})
		}
		tk.Is(t, serveReports(endsAfter(t, time.Minute), listener, 4, func(ctx context.Context, name string) (string, error) {
			if name == "bad" {
				return "", tk.ErrBoom
			}
			return name, tk.Sleep(ctx, 10*time.Millisecond)
		}), nil)
		counts := map[string]int{}
		for range len(statuses) {
			counts[<-statuses]++
		}
		tk.Equal(t, "answers", fmt.Sprint(counts), "map[bad 500:100 good 200:100]")
	})
}

func TestServiceCancelsWorkThatOutlastsTheShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		captureLog(t)
		var renders tk.Gauge
		answers, err := askService(t, endsAfter(t, time.Second), 3, func(ctx context.Context) error {
			defer renders.Enter()()
			return tk.Sleep(ctx, time.Hour)
		})
		synctest.Wait()
		tk.Equal(t, "answers", answers, "500 at 10s, 500 at 20s, cut off")
		tk.Is(t, err, context.DeadlineExceeded)
		tk.Equal(t, "renders still running", renders.Now(), 0)
	})
}

func TestServiceEndsWhenItsListenerFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, _ := listen(t)
		listener.Close()
		tk.Is(t, serveReports(t.Context(), listener, 1, nil), net.ErrClosed)
	})
}
