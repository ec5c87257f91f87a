package sim

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

// TestRealServer runs on the real clock, so it reports times and judges none.
func TestRealServer(t *testing.T) {
	if !*report {
		t.Skip("needs -report")
	}
	const slots, items, latency = 24, 5000, 50 * time.Millisecond
	busy := make(chan struct{}, slots)
	var served, refused atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		select {
		case busy <- struct{}{}:
			time.Sleep(latency)
			served.Add(1)
			<-busy
		default:
			refused.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	client := server.Client()
	client.Transport.(*http.Transport).MaxIdleConnsPerHost = ceiling
	get := func(context.Context) error {
		resp, err := client.Get(server.URL)
		if err != nil {
			return err
		}
		if resp.Body.Close(); resp.StatusCode != http.StatusOK {
			return errRefused
		}
		return nil
	}

	printRow("ideal", fmt.Sprintf("%.1f s", (items*latency/slots).Seconds()), "0")
	for _, c := range []contender{fixed("fixed 24", slots), ours, fixed("fixed 8", 8), fixed("fixed 64", 64)} {
		pass, start := c.newGate(), time.Now()
		err := batch.ForEach(t.Context(), ceiling, batch.Range(items), func(ctx context.Context, _ int) error { return pass(ctx, get) },
			batch.WithRetry(batch.Backoff(math.MaxInt, 10*time.Millisecond, time.Second)))
		tk.Is(t, err, nil)
		tk.Equal(t, "served", served.Swap(0), items)
		printRow(c.name, fmt.Sprintf("%.1f s", time.Since(start).Seconds()), fmt.Sprint(refused.Swap(0)))
	}
}
