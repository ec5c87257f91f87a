package stream_test

import (
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	tk "github.com/batch/batch/internal/testkit"
)

// An importTarget is what the example's importer writes to. It outlives a restart.
type importTarget struct {
	mu         sync.Mutex
	rows       map[int]row
	writes     int // of rows, repeats included
	checkpoint int
}

// run imports a file. trouble is asked about each group before it is stored.
func (db *importTarget) run(t *testing.T, shutdown context.Context, text string, trouble func(first, last int) error) error {
	path := filepath.Join(t.TempDir(), "prices.csv")
	tk.Is(t, os.WriteFile(path, []byte(text), 0o600), nil)
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()

	write := func(ctx context.Context, rows []row) (int, error) {
		first, last := rows[0].number, rows[len(rows)-1].number
		// Later groups often end before earlier ones.
		if err := tk.Sleep(ctx, time.Duration(4-first/500%4)*time.Second); err != nil {
			return 0, err
		}
		db.mu.Lock()
		defer db.mu.Unlock()
		if err := trouble(first, last); err != nil {
			return 0, err
		}
		for _, r := range rows {
			db.rows[r.number] = r
			db.writes++
		}
		return last, nil
	}
	return importCSV(shutdown, file, db.checkpoint, write, func(checkpoint int) error {
		db.mu.Lock()
		defer db.mu.Unlock()
		for ; db.checkpoint < checkpoint; db.checkpoint++ {
			tk.Equal(t, "the row under the checkpoint", db.rows[db.checkpoint+1].number, db.checkpoint+1)
		}
		return nil
	})
}

func TestImporter(t *testing.T) {
	const count = 6000
	prices := "product,price\n" + strings.Repeat("tea,7\n", count)
	noTrouble := func(_, _ int) error { return nil }
	test := func(name string, f func(*testing.T, *importTarget)) {
		tk.Bubble(t, name, func(t *testing.T) { f(t, &importTarget{rows: map[int]row{}}) })
	}

	test("half an import is no success, and a shutdown repeats no row", func(t *testing.T, db *importTarget) {
		shutdown, beginShutdown := context.WithCancel(t.Context())
		defer beginShutdown()
		tk.Is(t, db.run(t, shutdown, prices, func(_, _ int) error { beginShutdown(); return nil }), context.Canceled)
		tk.AtLeast(t, "checkpoint", db.checkpoint, 2000)
		tk.AtMost(t, "checkpoint", db.checkpoint, count-1)

		tk.Is(t, db.run(t, t.Context(), prices, noTrouble), nil)
		tk.Equal(t, "checkpoint, rows and writes", [3]int{db.checkpoint, len(db.rows), db.writes}, [3]int{count, count, count})
	})

	test("it resumes before a write that failed", func(t *testing.T, db *importTarget) {
		attempts := 0
		err := db.run(t, t.Context(), prices, func(first, last int) error {
			if first <= 1001 && 1001 <= last {
				attempts++
				return tk.ErrBoom
			}
			return nil
		})
		tk.Is(t, err, tk.ErrBoom)
		tk.Equal(t, "attempts", attempts, 4)
		tk.Equal(t, "checkpoint", db.checkpoint, 1000)
		tk.AtLeast(t, "rows, with those past the failure", len(db.rows), 1500)

		tk.Is(t, db.run(t, t.Context(), prices, noTrouble), nil)
		tk.Equal(t, "checkpoint and rows", [2]int{db.checkpoint, len(db.rows)}, [2]int{count, count})
	})

	test("bad rows are listed, and stop nothing", func(t *testing.T, db *importTarget) {
		tk.Is(t, db.run(t, t.Context(), "\ufeffproduct,price\r\nrice\r\nsalt,much\r\n\"tea,\ngreen\",7", noTrouble), nil)
		tk.Equal(t, "rows", fmt.Sprint(db.rows),
			"map[1:{1 [rice] 0 it needs two fields} 2:{2 [salt much] 0 the price is no number} 3:{3 [tea,\ngreen 7] 7 }]")
	})

	test("an open quote does not swallow the rest in silence", func(t *testing.T, db *importTarget) {
		tk.Is(t, db.run(t, t.Context(), "product,price\ntea,7\n\"rice,8\nsalt,2\n", noTrouble), csv.ErrQuote)
		tk.Equal(t, "checkpoint", db.checkpoint, 1)
	})
}
