package main

import (
	"net/http"
	"os"
	"strings"
	"testing"

	tk "github.com/batch/batch/internal/testkit"
)

func TestCredentialsAreSentButNotPrinted(t *testing.T) {
	url := listen(t, func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case !strings.Contains(user+password, "secret"):
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/loop":
			http.Redirect(w, r, "http://me:secret@"+r.Host+"/loop?signature=secret", http.StatusFound)
		case r.URL.Path == "/broken":
			w.Header().Set("Location", "http://me:secret@"+r.Host+"/%zz")
			w.WriteHeader(http.StatusFound)
		}
	})
	host := strings.TrimPrefix(url, "http://")
	shown := "http://xxxxx@" + host
	loop := shown + "/loop  failed: stopped after 10 redirects\n"
	inEachMode(t, func(t *testing.T, mode string) {
		d := start(t, mode, "-keep-going", "http://me:secret@"+host+"/@me", "http://secret@"+host,
			"http://me:a@secret@"+host+"/loop", "http://me:secret@"+host+"/broken")
		d.expect(t, 1, shown+"/@me  200 OK, 0 bytes\n"+shown+"  200 OK, 0 bytes\n"+loop+shown+"/broken  failed: .*Location.*\n",
			"fetch: 2 of 4 not fetched: "+loop)
		tk.Equal(t, "secrets in the account", strings.Count(d.stdout.String(), "secret"), 0)
	})
}

func TestControlCharactersDoNotReachTheTerminal(t *testing.T) {
	url, _ := serve(t)
	inEachMode(t, func(t *testing.T, mode string) {
		// A valid URL can have any character in its fragment.
		line := url + "/gone#é\ufffd\\[2J\ufffd\ufffd\ufffd\ufffdx  failed: 404 Not Found\n"
		start(t, mode, url+"/gone#é\x1b[2J\n\u009b\x9b\u202ex").expect(t, 1, line, "fetch: 1 of 1 not fetched: "+line)
		for _, arg := range []string{url + "/\x1b[2J", "-\x1b[2J"} {
			start(t, mode, url, arg).expect(t, 2, "", "[^\x1b]*\\[2J[^\x1b]*")
		}
	})
}

func TestOutputOnAFullDiskIsAFailure(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Skip(err)
	}
	defer full.Close()
	url, _ := serve(t)
	inEachMode(t, func(t *testing.T, mode string) {
		for _, path := range []string{"/ok", "/gone"} {
			d := command(t, mode, url+path)
			d.Stdout = full
			d.start(t).expect(t, 1, "", "fetch: write .*: no space left on device\n")
		}
	})
}
