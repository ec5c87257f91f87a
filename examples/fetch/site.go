package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"
)

// A site is a slow server on loopback that keeps track of its load. It fails the
// first request for every tenth page or, if it has a capacity, those above that.
type site struct {
	server   *httptest.Server
	pages    int
	capacity int // 0 for none

	mu           sync.Mutex // guards the rest
	active, peak int
	refused      int
	seen         map[string]bool // by path
	busy         time.Duration   // summed over all requests
}

func newSite(hasCapacity bool) *site {
	s := &site{pages: 36, seen: map[string]bool{}}
	if hasCapacity {
		s.pages, s.capacity = 400, 10+rand.N(15)
	}
	s.server = httptest.NewServer(s)
	return s
}

func (s *site) jobs() []*job {
	jobs := make([]*job, s.pages)
	for i := range jobs {
		jobs[i] = &job{url: fmt.Sprintf("%s/page/%02d", s.server.URL, i+1), host: s.server.Listener.Addr().String()}
	}
	return jobs
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	if s.capacity > 0 && s.active == s.capacity {
		s.refused++
		s.mu.Unlock()
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	s.active++
	s.peak = max(s.peak, s.active)
	fail := s.capacity == 0 && !s.seen[r.URL.Path] && strings.HasSuffix(r.URL.Path, "0")
	s.seen[r.URL.Path] = true
	s.mu.Unlock()

	start := time.Now()
	select {
	case <-time.After(50*time.Millisecond + rand.N(100*time.Millisecond)):
	case <-r.Context().Done():
	}

	s.mu.Lock()
	s.active--
	s.busy += time.Since(start)
	s.mu.Unlock()

	if fail {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	io.WriteString(w, strings.Repeat("words ", 100+rand.N(900)))
}

// close shuts the site down and describes the load that it saw.
func (s *site) close() string {
	s.server.Close() // waits for every handler
	return fmt.Sprintf("one by one would take %v; the server saw a peak of %d at once",
		s.busy.Round(time.Millisecond), s.peak)
}
