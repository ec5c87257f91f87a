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

func start(t *testing.T, args ...string) *demo { return command(t, args...).start(t) }

func command(t *testing.T, args ...string) *demo {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute) // a demo that hangs is killed
	t.Cleanup(cancel)
	d := &demo{Cmd: exec.CommandContext(ctx, os.Args[0], args...)}
	d.Env = append(os.Environ(), "FETCH_TEST_CHILD=1", "GORACE=atexit_sleep_ms=0")
	d.Stdout, d.Stderr = &d.stdout, &d.stderr
	return d
}

func (d *demo) start(t *testing.T) *demo {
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
		{"a failure stops", "-limit 2 @/hang @/ok @/after-hang @/ok", 1, stopped, "fetch: 3 of 4 not fetched: @/after-hang  failed: 404 Not Found\n"},
		{"keep going", "-limit 1 -keep-going @/gone @/ok", 1, missing + ok, "fetch: 1 of 2 not fetched: " + missing},
		{"short body", "-retries 1 @/short", 1, `@/short  failed: unexpected EOF \(retries: 1\)\n`, "fetch: .*\n"},
		{"retries run out", "-retries 1 @/busy", 1, `@/busy  failed: 429 Too Many Requests \(retries: 1\)\n`, "fetch: .*\n"},
		{"bad timeout", "-timeout -1s", 2, "", "(?s)-timeout must not be negative\n.*"},
		{"bad per-host", "-per-host -1", 2, "", "(?s)-per-host must not be negative\n.*"},
		{"adaptive keeps the retries that are given", "-retries 1 -adaptive @/busy", 1,
			`@/busy  failed: 429 Too Many Requests \(retries: 1\)\n`, "fetch: .*\n"},
		{"a failure stops the queue", "-per-host 2 @/hang @/ok @/after-hang @/ok", 1, stopped, "fetch: 3 of 4 not fetched: @/after-hang  failed: 404 Not Found\n"},
		{"the queue keeps going", "-per-host 2 -keep-going -retries 1 @/busy @/gone @/ok", 1,
			"@/busy  failed: 429 .*\n" + missing + ok, "fetch: 2 of 3 not fetched: @/busy  failed: 429 .*\n"},
		{"no timeout in the queue", "-per-host 1 -timeout 0 @/ok", 0, ok, ""},
		{"bad retries", "-retries -1", 2, "", "(?s)-retries must not be negative\n.*"},
		{"unknown flag", "-nope", 2, "", "(?s).*usage: .*"},
		{"bad limit", "-limit 0 @/ok", 2, "", "(?s)-limit must be at least 1\nusage: .*"},
		{"late flag", "@/ok -keep-going", 2, "", "(?s)-keep-going must come before .*"},
	} {
		t.Run(c.name, func(t *testing.T) {
			url, _ := serve(t)
			at := strings.NewReplacer("@", url).Replace
			start(t, strings.Split(at(c.args), " ")...).expect(t, c.status, at(c.stdout), at(c.stderr))
		})
	}
}

func TestWithNoURLsItSaysThatItUsesItsOwnServer(t *testing.T) {
	const page = `.*/page/\d+  200 OK, \d+ bytes`
	const pages = `((` + page + `\n){9}` + page + ` \(retries: 1\)\n){3}(` + page + `\n){6}`
	const took = `\ntook .*; one by one would take .*; the server saw a peak of `
	for args, stdout := range map[string]string{
		"-per-host=0": pages + took + `[1-8] at once\n`,
		"-per-host=5": pages + took + `[1-5] at once\n`,
		"-adaptive -retries=1000": `(` + page + `.*\n){400}` + took + `\d+ at once\n` +
			`found a limit of \d+; the server takes \d\d at once, and refused \d+ requests\n`,
	} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			d := command(t, strings.Fields(args)...)
			d.Stdin = strings.NewReader("http://localhost/ignored\n")
			d.start(t).expect(t, 0, stdout, "fetch: no URLs given, .* server of its own. Give URLs as arguments, not on standard input: .*\n")
		})
	}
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
