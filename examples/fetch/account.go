package main

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// printAccount prints a line for each job. Unless all were fetched, it returns an error
// with the line of the first that failed, or else with the reason why ctx ended.
func printAccount(ctx context.Context, out io.Writer, jobs []*job) error {
	missing := 0
	for _, j := range jobs {
		fmt.Fprintln(out, printable(j.describe()))
		if j.err != nil {
			missing++
		}
	}
	if missing == 0 {
		return nil
	}
	var reason any = context.Cause(ctx)
	if i := slices.IndexFunc(jobs, (*job).failed); i >= 0 {
		reason = jobs[i].describe()
	}
	return fmt.Errorf("%d of %d not fetched: %v", missing, len(jobs), reason)
}

func (j *job) describe() string {
	outcome := "interrupted"
	switch {
	case j.err == nil:
		outcome = fmt.Sprintf("%v, %d bytes", j.page.status, j.page.size)
	case j.failed():
		outcome = fmt.Sprint("failed: ", j.err)
	case j.attempts == 0:
		outcome = "never started"
	}
	if j.attempts > 1 {
		outcome += fmt.Sprintf(" (retries: %d)", j.attempts-1)
	}
	return j.url + "  " + outcome
}

// The user name is hidden along with the password, since it is often a token.
var userinfo = regexp.MustCompile(`://[^/?#\s]*@`)

// printable returns text without the credentials of the URLs in it, and without
// characters that could steer a terminal or forge a line. Errors need it as much as
// URLs do, because they quote what a server sent.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, userinfo.ReplaceAllString(text, "://xxxxx@"))
}
