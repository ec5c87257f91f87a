package queue_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"testing/fstest"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/queue"
)

// A walk of a directory tree, eight folders at a time. A folder that cannot be read is
// reported, and stops nothing. Symbolic links are not followed, so they cannot loop. A stop
// waits for the visit and the reads under way, so a network drive that hangs holds it up.
func Example_treeWalk() {
	root, err := os.MkdirTemp("", "tree")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(root)
	if err := os.CopyFS(root, fstest.MapFS{"go.mod": {}, "cmd/app/main.go": {}, "docs/api.md": {}}); err != nil {
		log.Fatal(err)
	}

	ctx := context.Background() // or signal.NotifyContext
	unread := walk(ctx, root, func(path string, entry fs.DirEntry) {
		if !entry.IsDir() {
			fmt.Println(entry.Name())
		}
	})
	fmt.Println("folders not read:", len(unread))
	// Unordered output:
	// api.md
	// go.mod
	// main.go
	// folders not read: 0
}

// walk calls visit for everything under root, on the caller's goroutine and in no
// particular order. It returns the folders that it could not read, or had not finished
// when ctx ended, each with the reason. The walk is complete only if there are none.
func walk(ctx context.Context, root string, visit func(path string, entry fs.DirEntry)) (unread map[string]error) {
	unread = map[string]error{}
	read := func(_ context.Context, dir string) ([]fs.DirEntry, error) { return os.ReadDir(dir) }

	retry := func(attempt int, err error) (time.Duration, bool) { // for the hiccups of a network drive
		wait, again := batch.Backoff(3, 100*time.Millisecond, time.Second)(attempt, err)
		return wait, again && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist)
	}
	q := queue.New(8).WithRetry(retry)
	folders := queue.NewGroup(ctx, read)
	folders.Add(q, root)
	for folder := range folders.Results() {
		if folder.Err != nil {
			unread[folder.Item] = folder.Err
		}
		for _, entry := range folder.Value { // beside an error, those that were read before it
			if ctx.Err() != nil {
				unread[folder.Item] = ctx.Err()
				break
			}
			path := filepath.Join(folder.Item, entry.Name())
			visit(path, entry)
			if entry.IsDir() {
				folders.Add(q, path)
			}
		}
	}
	return unread
}
