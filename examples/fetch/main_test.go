package main

import (
	"context"
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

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
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // a demo that hangs is killed
	t.Cleanup(cancel)
	d := &demo{Cmd: exec.CommandContext(ctx, os.Args[0], args...)}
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

// inEachMode runs test with a flag for the plain path, and with each that uses the queue.
func inEachMode(t *testing.T, test func(t *testing.T, mode string)) {
	for _, mode := range []string{"-per-host=0", "-per-host=8", "-adaptive"} {
		t.Run(mode, func(t *testing.T) { test(t, mode) })
	}
}

// listen returns the URL of a server that lasts as long as the test.
func listen(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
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
	// A URL that has its slot may still be slow to start. To interrupt /hang for
	// certain, a failure has to wait for it.
	mux.HandleFunc("/after-hang", func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-hanging:
			w.WriteHeader(http.StatusNotFound)
		case <-r.Context().Done():
		}
	})
	return listen(t, mux.ServeHTTP), hanging
}

func TestURLs(t *testing.T) {
	const ok, missing = "@/ok  200 OK, 5 bytes\n", "@/gone  failed: 404 Not Found\n"
	const stopped = "@/hang  interrupted\n" + ok + "@/after-hang  failed: 404 Not Found\n@/ok  never started\n"
	for _, c := range []struct {
		name, args     string // @ stands for the server
		status         int
		stdout, stderr string
	}{
		{"all succeed", "@/ok @/ok\r", 0, ok + ok, ""},
		{"a failure stops", "-limit 2 @/hang @/ok @/after-hang @/ok", 1, stopped, "batch: item 2: 404 Not Found\n"},
		{"keep going", "-limit 1 -keep-going @/gone @/ok", 1, missing + ok, "batch: item 0: .*\n"},
		{"short body", "-retries 1 @/short", 1, `@/short  failed: unexpected EOF \(retries: 1\)\n`, "batch: .*\n"},
		{"retries run out", "-retries 1 @/busy", 1, `@/busy  failed: 429 Too Many Requests \(retries: 1\)\n`, "batch: .*\n"},
		{"timeout", "-timeout 10ms -retries 0 @/hang", 1, "@/hang  failed: .*deadline exceeded\n", "batch: .*\n"},
		{"bad timeout", "-timeout -1s", 2, "", "(?s)-timeout must not be negative\n.*"},
		{"bad per-host", "-per-host -1", 2, "", "(?s)-per-host must not be negative\n.*"},
		{"adaptive keeps the retries that are given", "-retries 1 -adaptive @/busy", 1,
			`@/busy  failed: 429 Too Many Requests \(retries: 1\)\n`, "batch: .*\n"},
		{"a failure stops the queue", "-per-host 2 @/hang @/ok @/after-hang @/ok", 1, stopped, "batch: item 2: 404 Not Found\n"},
		{"the queue keeps going", "-per-host 2 -keep-going -retries 1 @/busy @/gone @/ok", 1,
			"@/busy  failed: 429 .*\n" + missing + ok, `batch: item 0: 429 Too Many Requests \(and 1 more failed\)\n`},
		{"no timeout in the queue", "-per-host 1 -timeout 0 @/ok", 0, ok, ""},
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
	inEachMode(t, func(t *testing.T, mode string) {
		url, hanging := serve(t)
		d := start(t, mode, "-limit", "1", url+"/ok", url+"/hang", url+"/ok")
		<-hanging
		tk.Is(t, d.Process.Signal(os.Interrupt), nil)
		d.expect(t, 1, ".*200 OK.*\n.*interrupted\n.*never started\n", "batch: context canceled.*\n")
	})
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

func TestDefaultsOfAdaptive(t *testing.T) {
	defer func(args []string, flags *flag.FlagSet) { os.Args, flag.CommandLine = args, flags }(os.Args, flag.CommandLine)
	for args, want := range map[string][2]int{
		"-adaptive=false":      {8, 2},
		"-adaptive":            {64, 10},
		"-limit 8 -adaptive":   {8, 10},
		"-adaptive -retries 2": {64, 2},
	} {
		os.Args, flag.CommandLine = strings.Fields("fetch "+args), flag.NewFlagSet("fetch", flag.PanicOnError)
		s, _ := parseFlags()
		tk.Equal(t, "limit and retries with "+args, [2]int{s.limit, s.retries}, want)
	}
}
