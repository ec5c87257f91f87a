package main

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

// Page, fetch and search are what the README leaves to its reader.
type Page = string

func fetch(_ context.Context, url string) (Page, error) {
	if url == "dead" {
		return "", tk.ErrBoom
	}
	return "page of " + url, nil
}

func search(_ context.Context, word string) (Page, error) { return "hits for " + word, nil }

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

func unlikeTasks(ctx context.Context, homeURL string) (Page, Page, error) {
	var home, news Page
	tasks := []func(context.Context) error{
		func(ctx context.Context) (err error) { home, err = fetch(ctx, homeURL); return err },
		func(ctx context.Context) (err error) { news, err = search(ctx, "news"); return err },
	}
	err := batch.ForEach(ctx, len(tasks), tasks,
		func(ctx context.Context, task func(context.Context) error) error { return task(ctx) })
	return home, news, err
}

func TestREADMERunsUnlikeTasks(t *testing.T) {
	home, news, err := unlikeTasks(t.Context(), "home")
	tk.Is(t, err, nil)
	tk.Equal(t, "pages", home+", "+news, "page of home, hits for news")
	_, _, err = unlikeTasks(t.Context(), "dead")
	tk.Is(t, err, tk.ErrBoom)
}

func TestREADMEOpensWithTwoLoopsThatAgree(t *testing.T) {
	for _, urls := range [][]string{{"a", "b", "c"}, {"a", "dead"}} {
		want, wantErr := withErrgroup(t.Context(), urls)
		got, err := withBatch(t.Context(), urls)
		tk.EqualSlices(t, "pages", got, want)
		tk.Equal(t, "error", batch.FirstError(err), wantErr)
	}
}

// The README's whole programs are run by .ci/run.
func TestREADMEsFragmentsAreTheOnesInThisFile(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		tk.Is(t, err, nil)
		return strings.ReplaceAll(string(text), "\t", "")
	}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../README.md"), -1)
	blocks = slices.DeleteFunc(blocks, func(block []string) bool { return strings.HasPrefix(block[1], "package main") })
	tk.Equal(t, "fragments in the README", len(blocks), 3)
	for _, block := range blocks {
		tk.Contains(t, read("readme_test.go"), block[1])
	}
}
