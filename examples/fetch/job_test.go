package main

import (
	"net/http"
	"regexp"
	"testing"

	tk "github.com/batch/batch/internal/testkit"
)

func TestBadURLIsRefusedBeforeAnythingIsFetched(t *testing.T) {
	const scheme = ": a URL needs http:// or https://"
	const credentials = `"http://xxxxx@localhost": the part before the @ is not valid; percent-encode a user name or password`
	good := listen(t, func(http.ResponseWriter, *http.Request) { t.Error("a URL was fetched") })
	inEachMode(t, func(t *testing.T, mode string) {
		for url, want := range map[string]string{
			"localhost:8080/a":               `"localhost:8080/a"` + scheme,
			"127.0.0.1:8080":                 `"127.0.0.1:8080"` + scheme,
			"ftp://localhost":                `"ftp://localhost"` + scheme,
			"http:/localhost":                `"http:/localhost"` + scheme,
			"":                               `""` + scheme,
			"-":                              `"-"` + scheme,
			"me:secret@localhost":            `"xxxxx@localhost"` + scheme,
			"http:///a":                      `"http:///a": a URL needs a host`,
			"http://localhost:web":           `"http://localhost:web": invalid port ":web" after host`,
			"http://me:secret@localhost/%zz": `"http://xxxxx@localhost/%zz": invalid URL escape "%zz"`,
			"http://me:sec/ret@localhost":    credentials,
			"http://me:sec#ret@localhost":    credentials,
			"http://me:sec ret@localhost":    credentials,
		} {
			start(t, mode, "-keep-going", good, url).expect(t, 2, "", regexp.QuoteMeta(want)+"\nusage: (?s:.*)")
		}
	})
}

func TestSpellingsOfAHostShareItsLimit(t *testing.T) {
	for url, want := range map[string]string{
		"http://LocalHost/a":       "localhost",
		"HTTP://me@localhost:80/b": "localhost",
		"http://localhost:/":       "localhost",
		"https://localhost:443":    "localhost",
		"http://localhost:443":     "localhost:443",
		"http://localhost:8080":    "localhost:8080",
		"http://[::1]:80":          "[::1]",
	} {
		j, err := newJob(url)
		if err != nil {
			t.Fatal(err)
		}
		tk.Equal(t, url, j.host, want)
	}
}

func TestQueryIsEncodedAsFarAsItNeeds(t *testing.T) {
	const typed, sent = `q=two words&city=Köln&is="a|b"&kept=a%2Fb+c/d?`, `q=two%20words&city=K%C3%B6ln&is=%22a%7Cb%22&kept=a%2Fb+c/d?`
	url := listen(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/old" {
			w.Header().Set("Location", "/?"+typed)
			w.WriteHeader(http.StatusFound)
			return
		}
		tk.Equal(t, "query", r.URL.RawQuery, sent)
	})
	inEachMode(t, func(t *testing.T, mode string) {
		start(t, mode, url+"/?"+typed, url+"/old").expect(t, 0, regexp.QuoteMeta(url+"/?"+typed)+"  200 OK, 0 bytes\n.*/old  200 OK, 0 bytes\n", "")
	})
}

// These are the arguments that xargs makes of lists that were saved on Windows.
func TestByteOrderMarksAndBlankLinesAreSkipped(t *testing.T) {
	url, _ := serve(t)
	start(t, "\ufeff"+url+"/ok\r", "\r", "\ufeff\r", url+"/ok\r").expect(t, 0, "("+url+"/ok  200 OK, 5 bytes\n){2}", "")
}
