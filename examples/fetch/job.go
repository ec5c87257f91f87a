package main

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/batch/batch"
)

// A job is one URL and what became of it. It needs no lock: its attempts never overlap.
type job struct {
	url, host string
	attempts  int
	page      page
	err       error // why it failed, was interrupted or never started
}

var (
	httpScheme = regexp.MustCompile(`(?i)^https?://`)
	// In a URL that cannot be parsed, all that comes before an @ may be a password.
	beforeAt = regexp.MustCompile(`(?s)^(\w+://)?.*@`)
)

// newJob returns the job for a URL, or an error that says what is wrong with the URL.
func newJob(rawURL string) (*job, error) {
	u, err := url.Parse(rawURL)
	shown := beforeAt.ReplaceAllString(rawURL, "${1}xxxxx@")
	switch {
	case !httpScheme.MatchString(rawURL):
		return nil, fmt.Errorf("%q: a URL needs http:// or https://", shown)
	case err != nil:
		// err may quote the password, so ask again without it.
		if _, err := url.Parse(shown); err != nil {
			return nil, fmt.Errorf("%q: %w", shown, errors.Unwrap(err))
		}
		return nil, fmt.Errorf("%q: the part before the @ is not valid; percent-encode a user name or password", shown)
	case u.Hostname() == "":
		return nil, fmt.Errorf("%q: a URL needs a host", shown)
	}
	return &job{url: rawURL, host: hostName(u)}, nil
}

var defaultPorts = map[string]string{"http": ":80", "https": ":443"}

// hostName returns the host and port of u in their normal form: see RFC 9110,
// section 4.2.3.
func hostName(u *url.URL) string {
	name := strings.TrimSuffix(strings.ToLower(u.Host), ":")
	return strings.TrimSuffix(name, defaultPorts[u.Scheme])
}

// failed says whether j has an error of its own, rather than one from the stop of the run.
func (j *job) failed() bool {
	return j.err != nil && !errors.Is(j.err, batch.ErrInterrupted) && !errors.Is(j.err, batch.ErrNotStarted)
}
