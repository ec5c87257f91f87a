package queue_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A service that answers 503 rather than let requests pile up, and at shutdown finishes
// those that it has accepted. It leaves retries to its clients, since a backoff would keep a
// slot from other requests. All clients share one line, so one that floods it gets the others
// refused: PerKey parts them.
//
// A panic frees its slot and goes on to net/http, which logs it and drops the connection.
func Example_service() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	finish := make(chan struct{})
	render := func(_ context.Context, name string) (string, error) {
		<-finish // stands for slow work
		return "the report on " + name, nil
	}
	shutdown, beginShutdown := context.WithCancel(context.Background()) // or signal.NotifyContext
	ended := make(chan error)
	go func() { ended <- serveReports(shutdown, listener, 1, render) }()

	// Of four requests, one runs, two wait, and one is refused.
	statuses := make(chan string)
	for range 4 {
		go func() {
			resp, err := http.Get("http://" + listener.Addr().String() + "/reports/sales")
			if err != nil {
				log.Fatal(err)
			}
			resp.Body.Close()
			statuses <- resp.Status
		}()
	}
	fmt.Println(<-statuses)
	beginShutdown()
	close(finish)
	fmt.Println(<-statuses, <-statuses, <-statuses, <-ended)
	// Output:
	// 503 Service Unavailable
	// 200 OK 200 OK 200 OK <nil>
}

// serveReports renders limit reports at once, and lets twice as many wait. After shutdown
// they get 25 seconds. If that is not enough, it cancels them and returns an error.
func serveReports(shutdown context.Context, listener net.Listener, limit int,
	render func(ctx context.Context, name string) (string, error)) error {
	q := queue.New(limit).WithMaxWaiting(2 * limit)
	limited := queue.Wrap(q, batch.Wrap(render, batch.WithTimeout(10*time.Second)))

	mux := http.NewServeMux()
	mux.HandleFunc("GET /reports/{name}", func(w http.ResponseWriter, r *http.Request) {
		switch report, err := limited(r.Context(), r.PathValue("name")); {
		case err == nil:
			io.WriteString(w, report) // outside the slot, so a slow client holds none
		case errors.Is(err, queue.ErrDropped): // the line was full, or the client left it
			w.Header().Set("Retry-After", "1")
			http.Error(w, "too busy", http.StatusServiceUnavailable)
		default:
			log.Printf("%q: %v", r.URL.Path, err)
			http.Error(w, "the report failed", http.StatusInternalServerError)
		}
	})

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer server.Close() // cancels the requests that are left
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-shutdown.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}
