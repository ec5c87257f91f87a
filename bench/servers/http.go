//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events { worker_connections 1000; }
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	keepalive_requests 1000000;
	limit_conn_zone $binary_remote_addr zone=conns:1m;
	limit_req_zone $binary_remote_addr zone=reqs:1m rate=400r/s;
	split_clients $request_id $unlucky { 30%% 1; * 0; }
	upstream app { server %s; keepalive 256; }
	server {
		listen %s;
		location /cached { return 200; }
		location / {
			%s
			proxy_pass http://app;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
		}
	}
}
`

// nginx stands before the application with that limit, and answers a share of the requests itself.
func nginx(limit string, cacheHits float64) func(context.Context, *sandbox) (request, error) {
	return func(ctx context.Context, b *sandbox) (request, error) {
		path, err := find("nginx", "nginx-light")
		if err != nil {
			return nil, err
		}
		config := fmt.Sprintf(nginxConfig, startApplication(b, application), b.address(), limit)
		return startProxy(ctx, b, config, cacheHits, path, "-p", b.dir, "-e", "stderr", "-c", "config")
	}
}

const haproxyConfig = `
global
	maxconn 400
defaults
	mode http
	timeout connect 5s
	timeout client 30s
	timeout server 30s
	timeout queue 100ms
listen app
	%s
	server app %s
	bind %s
`

// quota counts the requests of each second of the clock.
const quota = `stick-table type integer size 10 expire 2s store http_req_cnt
	http-request track-sc0 date
	http-request deny deny_status 503 if { sc_http_req_cnt(0) gt 400 }`

// haproxy stands before the application with that limit.
func haproxy(limit string) func(context.Context, *sandbox) (request, error) {
	return func(ctx context.Context, b *sandbox) (request, error) {
		path, err := find("haproxy", "haproxy")
		if err != nil {
			return nil, err
		}
		config := fmt.Sprintf(haproxyConfig, limit, startApplication(b, application), b.address())
		return startProxy(ctx, b, config, 0, path, "-db", "-f", "config")
	}
}

// tokenBucket has the application itself refuse what is above its rate.
func tokenBucket(_ context.Context, b *sandbox) (request, error) {
	limiter, client := rate.NewLimiter(300, 5), newClient(b)
	address := startApplication(b, func(w http.ResponseWriter, r *http.Request) {
		if limiter.Allow() {
			application(w, r)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	return func(ctx context.Context, _ int) error { return get(ctx, client, "http://"+address) }, nil
}

// hanging has the application serve 24 requests at once. One more hangs until its client gives
// up after half a second, and takes a place until then.
func hanging(_ context.Context, b *sandbox) (request, error) {
	const places, timeout = 24, 500 * time.Millisecond
	var inFlight atomic.Int64
	client, address := newClient(b), startApplication(b, func(w http.ResponseWriter, r *http.Request) {
		defer inFlight.Add(-1)
		if inFlight.Add(1) > places {
			<-r.Context().Done()
		} else {
			application(w, r)
		}
	})
	return func(ctx context.Context, _ int) error {
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, errRefused)
		defer cancel()
		return errors.Join(get(ctx, client, "http://"+address), context.Cause(ctx))
	}, nil
}

// application serves any number of requests at once, in 50 ms on average.
func application(http.ResponseWriter, *http.Request) {
	const mean, sigma = 50 * time.Millisecond, 0.3
	time.Sleep(time.Duration(float64(mean) * math.Exp(sigma*rand.NormFloat64()-sigma*sigma/2)))
}

// startApplication returns the address at which handle serves.
func startApplication(b *sandbox, handle http.HandlerFunc) string {
	app := httptest.NewServer(handle)
	b.onClose(app.Close)
	return app.Listener.Addr().String()
}

func newClient(b *sandbox) *http.Client {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: guess}}
	b.onClose(client.CloseIdleConnections)
	return client
}

func startProxy(ctx context.Context, b *sandbox, config string, cacheHits float64, path string, args ...string) (request, error) {
	if err := os.WriteFile(filepath.Join(b.dir, "config"), []byte(config), 0o600); err != nil {
		return nil, err
	}
	client, seed := newClient(b), rand.Uint64()
	send := func(ctx context.Context, item int) error {
		// The item decides, or a retry would turn a refused miss into a hit.
		if rand.New(rand.NewPCG(seed, uint64(item))).Float64() < cacheHits {
			return get(ctx, client, "http://"+b.address()+"/cached")
		}
		return get(ctx, client, "http://"+b.address())
	}
	return send, b.serve(ctx, send, path, args...)
}

func get(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return err
	}
	switch resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusServiceUnavailable:
		return errRefused
	}
	return fmt.Errorf("%s: %s", url, resp.Status)
}
