package main

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

// Page and fetch are what the README leaves to its reader.
type Page = string

func fetch(_ context.Context, url string) (Page, error) {
	if url == "dead" {
		return "", tk.ErrBoom
	}
	return "page of " + url, nil
}

func withErrgroup(ctx context.Context, urls []string) ([]Page, error) {
	pages := make([]Page, len(urls))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(8)
	for i, url := range urls {
		g.Go(func() (err error) {
			pages[i], err = fetch(ctx, url)
			return err
		})
	}
	err := g.Wait()
	return pages, err
}

func withBatch(ctx context.Context, urls []string) ([]Page, error) {
	pages, err := batch.Map(ctx, 8, urls, fetch)
	return pages, err
}

func TestREADMEOpensWithTwoLoopsThatAgree(t *testing.T) {
	for _, urls := range [][]string{{"a", "b", "c"}, {"a", "dead"}} {
		want, wantErr := withErrgroup(t.Context(), urls)
		got, err := withBatch(t.Context(), urls)
		tk.EqualSlices(t, "pages", got, want)
		tk.Equal(t, "error", batch.FirstError(err), wantErr)
	}

	read := func(path string) string {
		text, err := os.ReadFile(path)
		tk.Is(t, err, nil)
		return strings.ReplaceAll(string(text), "\t", "")
	}
	blocks := regexp.MustCompile("(?s)```go\n(pages.*?)```").FindAllStringSubmatch(read("../README.md"), -1)
	tk.Equal(t, "loops in the README", len(blocks), 2)
	for _, block := range blocks {
		tk.Contains(t, read("readme_test.go"), block[1])
	}
}
