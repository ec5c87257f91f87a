package queue_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

// walkWithTrouble walks a tree of real files, and calls trouble just before the folder b
// is added. It returns the names that were visited, and why b was not read.
func walkWithTrouble(t *testing.T, trouble func(b string)) (names string, _ error) {
	root := t.TempDir()
	tk.Is(t, os.CopyFS(root, fstest.MapFS{"b/c/deep": {}, "top": {}}), nil)
	tk.Is(t, os.Symlink(root, filepath.Join(root, "loop")), nil)

	var visited []string
	unread := walk(t.Context(), root, func(path string, entry fs.DirEntry) {
		if visited = append(visited, entry.Name()); entry.Name() == "b" {
			trouble(path)
		}
	})
	tk.AtMost(t, "folders not read", len(unread), 1)
	slices.Sort(visited)
	return fmt.Sprint(visited), unread[filepath.Join(root, "b")]
}

func TestTreeWalk(t *testing.T) {
	tk.Bubble(t, "a link to the root is not followed", func(t *testing.T) {
		names, err := walkWithTrouble(t, func(string) {})
		tk.Equal(t, "visited", names, "[b c deep loop top]")
		tk.Is(t, err, nil)
	})

	tk.Bubble(t, "a folder that has gone is reported at once, and stops nothing", func(t *testing.T) {
		start := time.Now()
		names, err := walkWithTrouble(t, func(b string) { tk.Is(t, os.RemoveAll(b), nil) })
		tk.Equal(t, "visited", names, "[b loop top]")
		tk.Is(t, err, fs.ErrNotExist)
		tk.Equal(t, "time", time.Since(start), 0)
	})

	tk.Bubble(t, "a folder that cannot be read for a moment is read again", func(t *testing.T) {
		names, err := walkWithTrouble(t, func(b string) {
			away := filepath.Join(t.TempDir(), "b")
			tk.Is(t, os.Rename(b, away), nil)
			tk.Is(t, os.WriteFile(b, nil, 0o600), nil)
			time.AfterFunc(time.Millisecond, func() {
				tk.Is(t, os.Remove(b), nil)
				tk.Is(t, os.Rename(away, b), nil)
			})
		})
		tk.Equal(t, "visited", names, "[b c deep loop top]")
		tk.Is(t, err, nil)
	})

	tk.Bubble(t, "a walk that is cancelled does not pass for a whole one", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		root := t.TempDir()
		tk.Is(t, os.CopyFS(root, fstest.MapFS{"b/deep": {}}), nil)
		unread := walk(ctx, root, func(string, fs.DirEntry) { cancel() })
		tk.Equal(t, "folders not read", len(unread), 1)
		tk.Is(t, unread[filepath.Join(root, "b")], batch.ErrNotStarted, context.Canceled)
	})

	tk.Bubble(t, "after a stop it visits nothing more, and reports each folder that has files left", func(t *testing.T) {
		root, tree := t.TempDir(), fstest.MapFS{}
		for _, name := range slices.Concat(numbered("a/%d", 10), numbered("b/%d", 10)) {
			tree[name] = &fstest.MapFile{}
		}
		tk.Is(t, os.CopyFS(root, tree), nil)
		start := time.Now()
		unread := walk(endsAfter(t, 4500*time.Millisecond), root, func(string, fs.DirEntry) { time.Sleep(time.Second) })
		tk.Equal(t, "time", time.Since(start), 5*time.Second)
		tk.Equal(t, "folders not read", len(unread), 2)
		for _, name := range []string{"a", "b"} {
			tk.Is(t, unread[filepath.Join(root, name)], context.DeadlineExceeded)
		}
	})
}
