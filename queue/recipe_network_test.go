package queue_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A pipeListener accepts connections in memory, so that net/http can run on a fake clock.
type pipeListener struct {
	conns chan net.Conn
	open  context.Context
	close context.CancelFunc
}

// listen returns a listener, and a transport that reaches it under any host name.
func listen(t *testing.T) (*pipeListener, *http.Transport) {
	l := &pipeListener{conns: make(chan net.Conn)}
	l.open, l.close = context.WithCancel(t.Context())
	transport := &http.Transport{DialContext: l.dial, DialTLSContext: l.dial}
	t.Cleanup(transport.CloseIdleConnections)
	return l, transport
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { l.close(); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

// A web serves every host with one handler, and notes the requests.
type web struct {
	transport *http.Transport
	mu        sync.Mutex
	times     map[string][]time.Duration // by host and path
}

// newWeb starts a web. serve is told the host and path, and how often they have been asked for.
func newWeb(t *testing.T, serve func(w http.ResponseWriter, r *http.Request, page string, nth int)) *web {
	listener, transport := listen(t)
	w, start := &web{transport: transport, times: map[string][]time.Duration{}}, time.Now()
	server := &http.Server{Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		page := r.Host + r.URL.Path
		w.mu.Lock()
		w.times[page] = append(w.times[page], time.Since(start))
		nth := len(w.times[page])
		w.mu.Unlock()
		serve(rw, r, page, nth)
	})}
	go server.Serve(listener)
	t.Cleanup(func() { server.Close() })
	return w
}

// requests returns when the pages that begin with prefix were asked for, earliest first.
func (w *web) requests(prefix string) (times []time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for page, each := range w.times {
		if strings.HasPrefix(page, prefix) {
			times = append(times, each...)
		}
	}
	slices.Sort(times)
	return times
}

// numbered returns n strings: format with 0, with 1, and so on.
func numbered(format string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprintf(format, i))
	}
	return all
}
