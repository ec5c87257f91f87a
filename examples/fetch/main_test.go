package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	tk "github.com/batch/batch/internal/testkit"
)

// TestMain lets the tests run this binary as the demo, signals and all.
func TestMain(m *testing.M) {
	if os.Getenv("FETCH_TEST_CHILD") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

type demo struct {
	*exec.Cmd
	stdout, stderr strings.Builder
}

func start(t *testing.T, args ...string) *demo {
	d := &demo{Cmd: exec.CommandContext(t.Context(), os.Args[0], args...)}
	d.Env = append(os.Environ(), "FETCH_TEST_CHILD=1", "GORACE=atexit_sleep_ms=0")
	d.Stdout, d.Stderr = &d.stdout, &d.stderr
	if err := d.Start(); err != nil {
		t.Fatal(err)
	}
	return d
}

// expect waits for the demo, and matches each whole output against a pattern.
func (d *demo) expect(t *testing.T, status int, stdout, stderr string) {
	t.Helper()
	d.Wait()
	tk.Equal(t, "exit status", d.ProcessState.ExitCode(), status)
	for _, out := range [][2]string{{stdout, d.stdout.String()}, {stderr, d.stderr.String()}} {
		if !regexp.MustCompile("^" + out[0] + "$").MatchString(out[1]) {
			t.Errorf("output\n%s\ndoes not match\n%s", out[1], out[0])
		}
	}
}

// serve returns the URL of a server, and a channel that tells of calls to /hang.
func serve(t *testing.T) (string, <-chan struct{}) {
	hanging := make(chan struct{}, 10)
	mux := http.NewServeMux()
	mux.HandleFunc("/ok", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "hello") })
	mux.HandleFunc("/short", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9") })
	mux.HandleFunc("/busy", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) })
	mux.HandleFunc("/hang", func(_ http.ResponseWriter, r *http.Request) {
		hanging <- struct{}{}
		<-r.Context().Done()
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL, hanging
}

func TestURLs(t *testing.T) {
	const ok, missing = "@/ok  200 OK, 5 bytes\n", "@/gone  failed: 404 Not Found\n"
	for _, c := range []struct {
		name, args     string // @ stands for the server
		status         int
		stdout, stderr string
	}{
		{"all succeed", "@/ok @/ok\r", 0, ok + ok, ""},
		{"a failure stops", "-limit 2 @/hang @/ok @/gone @/ok", 1,
			"@/hang  interrupted\n" + ok + missing + "@/ok  never started\n", "batch: item 2: 404 Not Found\n"},
		{"keep going", "-limit 1 -keep-going @/gone @/ok", 1, missing + ok, "batch: item 0: .*\n"},
		{"short body", "-retries 1 @/short", 1, `@/short  failed: unexpected EOF \(retries: 1\)\n`, "batch: .*\n"},
		{"retries run out", "-retries 1 @/busy", 1, `@/busy  failed: 429 Too Many Requests \(retries: 1\)\n`, "batch: .*\n"},
		{"timeout", "-timeout 10ms -retries 0 @/hang", 1, "@/hang  failed: .*deadline exceeded\n", "batch: .*\n"},
		{"bad timeout", "-timeout -1s", 2, "", "(?s)-timeout must not be negative\n.*"},
		{"bad per-host", "-per-host -1", 2, "", "(?s)-per-host must not be negative\n.*"},
		{"adaptive keeps the retries that are given", "-retries 1 -adaptive @/busy", 1,
			`@/busy  failed: 429 Too Many Requests \(retries: 1\)\n`, "batch: .*\n"},
		{"bad URL through the queue", "-per-host 1 -keep-going :: @/ok", 1, "::  failed: .*missing protocol scheme\n" + ok, "batch: .*\n"},
		{"bad retries", "-retries -1", 2, "", "(?s)-retries must not be negative\n.*"},
		{"no URLs", "-keep-going :: nonsense", 1,
			"::  failed: .*missing protocol scheme\nnonsense  failed: .*unsupported protocol scheme \"\"\n", "batch: .*\n"},
		{"unknown flag", "-nope", 2, "", "(?s).*usage: .*"},
		{"bad limit", "-limit 0 @/ok", 2, "", "(?s)-limit must be at least 1\nusage: .*"},
		{"late flag", "@/ok -keep-going", 2, "", "(?s)-keep-going must come before .*"},
	} {
		t.Run(c.name, func(t *testing.T) {
			url, _ := serve(t)
			at := strings.NewReplacer("@", url).Replace
			start(t, strings.Split(at(c.args), " ")...).expect(t, c.status, at(c.stdout), c.stderr)
		})
	}
}

func TestCtrlCStillPrintsTheAccount(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a process cannot be sent an interrupt")
	}
	url, hanging := serve(t)
	d := start(t, "-limit", "1", url+"/ok", url+"/hang", url+"/ok")
	<-hanging
	tk.Is(t, d.Process.Signal(os.Interrupt), nil)
	d.expect(t, 1, ".*200 OK.*\n.*interrupted\n.*never started\n", "batch: context canceled.*\n")
}

func TestOwnServer(t *testing.T) {
	const page = `.*/page/\d\d  200 OK, \d+ bytes`
	start(t).expect(t, 0, `((`+page+`\n){9}`+page+` \(retries: 1\)\n){3}(`+page+`\n){6}`+
		`\ntook .*; one by one would take .*; the server saw a peak of [1-8] at once\n`, "")
}

func TestOwnServerWithALimitForItsHost(t *testing.T) {
	start(t, "-per-host", "5").expect(t, 0, `(?s).*the server saw a peak of [1-5] at once\n`, "")
}

func TestOwnServerThatRefuses(t *testing.T) {
	start(t, "-adaptive").expect(t, 0,
		`(.*200 OK.*\n){400}\ntook .*\nfound a limit of [1-3]?\d; the server takes \d\d at once, and refused [1-9]\d* requests\n`, "")
}

func TestURLThatWaitedForItsHostNeverStarted(t *testing.T) {
	url, _ := serve(t)
	d := start(t, append([]string{"-per-host", "1"}, slices.Repeat([]string{url + "/gone"}, 20)...)...)
	d.expect(t, 1, "(.*never started\n)*.*failed: 404 Not Found\n(.*never started\n)*", "batch: .*\n")
}

func TestBusyHostHoldsUpNoOther(t *testing.T) {
	other := make(chan struct{})
	busy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-other }))
	defer busy.Close()
	free := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { close(other) }))
	defer free.Close()
	args := slices.Concat([]string{"-limit", "2", "-per-host", "1"}, slices.Repeat([]string{busy.URL}, 10), []string{free.URL})
	start(t, args...).expect(t, 0, "(.*200 OK, 0 bytes\n){11}", "")
}

func TestRetryAfterHoldsBackTheWholeHost(t *testing.T) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	d := start(t, append([]string{"-per-host", "1", "-retries", "1"}, slices.Repeat([]string{server.URL}, 20)...)...)
	d.expect(t, 1, `(?s).*failed: 429 Too Many Requests \(retries: 1\).*`, "batch: .*\n")
	tk.Equal(t, "few requests were made", requests.Load() <= 4, true)
}
