package queue_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
	"github.com/batch/batch/queue"
)

func TestTransportHoldsASlotForEachOpenBody(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/broken" {
			panic(http.ErrAbortHandler)
		}
		io.WriteString(w, "hello")
	}))
	defer server.Close()
	q := queue.New(64)
	client := &http.Client{Transport: hostLimiter{queue.PerKey[string](q, 2), server.Client().Transport}}

	var open tk.Gauge
	tk.Is(t, batch.ForEach(t.Context(), 20, batch.Range(60), func(_ context.Context, i int) error {
		if i%3 == 0 {
			_, err := client.Get(server.URL + "/broken")
			tk.NotEqual(t, "error", err, nil)
			return nil
		}
		resp, err := client.Get(server.URL)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		defer resp.Body.Close()
		defer open.Enter()()
		time.Sleep(time.Millisecond)
		return nil
	}), nil)
	tk.AtMost(t, "open bodies", open.Peak(), 2)
	tk.Equal(t, "stats", q.Stats(), queue.Stats{Limit: 64})
}

// A statusTransport answers with the status that it returns.
type statusTransport func() int

func (f statusTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: f(), Body: http.NoBody}, nil
}

func TestTransportLowersTheLimitOfAHostThatRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := queue.PerKey[string](queue.New(64), 4)
		for _, c := range []struct{ status, limit int }{{http.StatusOK, 4}, {http.StatusTooManyRequests, 1}} {
			client := &http.Client{Transport: hostLimiter{host, statusTransport(func() int { time.Sleep(time.Second); return c.status })}}
			tk.Is(t, batch.ForEach(t.Context(), 8, batch.Range(100), func(context.Context, int) error {
				resp, err := client.Get("http://API.example/")
				if err != nil {
					return err
				}
				return resp.Body.Close()
			}), nil)
			tk.Equal(t, "limit", host("api.example").Stats().Limit, c.limit)
		}
		time.Sleep(time.Hour)
	})
}

type closeCounter struct {
	io.Reader
	closes int
}

func (c *closeCounter) Close() error { c.closes++; return nil }

func TestTransportClosesTheBodyOfARequestThatIsDropped(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	body := &closeCounter{Reader: strings.NewReader("upload")}
	req := httptest.NewRequestWithContext(ctx, http.MethodPost, "http://api.example/", body)
	_, err := hostLimiter{queue.PerKey[string](queue.New(1), 1), nil}.RoundTrip(req)
	tk.Is(t, err, queue.ErrDropped, context.Canceled)
	tk.Equal(t, "closes", body.closes, 1)
}

func TestTransportHoldsNoSlotForAnEmptyBody(t *testing.T) {
	q := queue.New(1)
	client := &http.Client{Transport: hostLimiter{queue.PerKey[string](q, 1), statusTransport(func() int { return http.StatusNoContent })}}
	_, err := client.Get("http://api.example/")
	tk.Is(t, err, nil)
	tk.Equal(t, "running", q.Stats().Running, 0)
}

func TestTimeoutInTheLineOfTheTransportIsATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := queue.New(1)
		q.Pause()
		req, _ := http.NewRequestWithContext(endsAfter(t, time.Second), http.MethodGet, "http://api.example/", nil)
		_, err := (&http.Client{Transport: hostLimiter{queue.PerKey[string](q, 1), nil}}).Do(req)
		tk.Equal(t, "IsTimeout", os.IsTimeout(err), true)
		time.Sleep(time.Hour)
	})
}
