// Package ratelimit tests batch.WithRateLimit against the real limiter of
// golang.org/x/time/rate, which the library's own module may not import.
package ratelimit
