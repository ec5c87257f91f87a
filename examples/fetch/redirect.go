package main

import (
	"errors"
	"fmt"
	"net/http"
)

const maxRedirects = 10 // as in net/http

// A redirectError holds the request that would follow a redirect.
type redirectError struct{ next *http.Request }

func (e *redirectError) Error() string { return "redirect not followed" }

// returnRedirect is a CheckRedirect for a client that leaves it to its caller to send
// the next request. net/http still decides what is a redirect, and where it leads.
func returnRedirect(next *http.Request, via []*http.Request) error {
	redirects := 0 // via holds only the requests of this call of Do
	for r := next; r.Response != nil; r = r.Response.Request {
		redirects++
	}
	if redirects >= maxRedirects {
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	}
	// net/http takes the Referer of an earlier redirect for our own, and would pass it
	// from https on to http. RFC 9110, section 10.1.3, forbids that.
	if via[0].URL.Scheme == "https" && next.URL.Scheme == "http" {
		next.Header.Del("Referer")
	}
	return &redirectError{next}
}

// nextRequest returns the request that err asks for, or nil if err is no redirect.
func nextRequest(err error) *http.Request {
	var redirect *redirectError
	if errors.As(err, &redirect) {
		return redirect.next
	}
	return nil
}
