package stream_test

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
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

	for _, header := range []string{"\ufeff\"product\",\"price\"\r\n", "Product, Price\n", "\ufeff\r\n\r\nproduct,price\r\n"} {
		test(fmt.Sprintf("it takes the header %q", header), func(t *testing.T, db *importTarget) {
			tk.Is(t, db.run(t, t.Context(), header+"tea, 7\n", noTrouble), nil)
			tk.Equal(t, "rows", fmt.Sprint(db.rows), "map[1:{1 [tea  7] 7 }]")
		})
	}

	for text, want := range map[string]string{
		"product,price\rtea,7\r":                 "bare CR",
		"\"product\",\"price\"\r\"tea\",\"7\"\r": "bare CR",
		"tea,7\nrice,8\n":                        `begins "tea,7"`,
		"price,product\n7,tea\n":                 `begins "price,product"`,
		"product;price\ntea;7\n":                 `begins "product;price"`,
		"\"product,price\"\n\"tea,7\"\n":         "two columns",
		"\xff\xfep\x00r\x00\r\x00\n\x00":         "UTF-8",
		"":                                       `begins ""`,
	} {
		test(fmt.Sprintf("it says what is wrong with %q", text), func(t *testing.T, db *importTarget) {
			tk.Contains(t, fmt.Sprint(db.run(t, t.Context(), text, noTrouble)), want)
			tk.Equal(t, "rows", len(db.rows), 0)
		})
	}

	test("a row in another encoding is listed as bad", func(t *testing.T, db *importTarget) {
		tk.Is(t, db.run(t, t.Context(), "product,price\ncaf\xe9,7\n", noTrouble), nil)
		tk.Equal(t, "why", db.rows[1].rejected, "the product is not in UTF-8")
	})

	test("an open quote does not swallow the rest in silence", func(t *testing.T, db *importTarget) {
		tk.Is(t, db.run(t, t.Context(), "product,price\ntea,7\n\"rice,8\nsalt,2\n", noTrouble), csv.ErrQuote)
		tk.Equal(t, "checkpoint", db.checkpoint, 1)
	})
}

// importFromSilentPipe imports a pipe that falls silent in the middle of its second row. It
// returns the checkpoint, and how long the import took.
func importFromSilentPipe(t *testing.T, shutdown context.Context, write func(context.Context) error) (checkpoint int, _ time.Duration, _ error) {
	silent, w := io.Pipe()
	defer w.Close()
	go io.WriteString(w, "product,price\ntea,7\nsalt,2")
	start := time.Now()
	err := importCSV(shutdown, silent, 0,
		func(ctx context.Context, rows []row) (int, error) { return rows[len(rows)-1].number, write(ctx) },
		func(last int) error { checkpoint = last; return nil })
	return checkpoint, time.Since(start), err
}

func TestImporterEndsAtAFailedWriteWhileItsInputIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checkpoint, took, err := importFromSilentPipe(t, t.Context(), func(context.Context) error { return tk.ErrBoom })
		tk.Is(t, err, tk.ErrBoom)
		tk.Equal(t, "checkpoint", checkpoint, 0)
		tk.AtMost(t, "time, with three backoffs", took, 8*time.Second)
	})
}

func TestImporterShutsDownWhileItsInputIsSilentAndWritesNoHalfRow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shutdown := after(t, time.Millisecond)
		checkpoint, took, err := importFromSilentPipe(t, shutdown, func(context.Context) error { return nil })
		tk.Is(t, err, shutdown.Err())
		tk.Equal(t, "checkpoint", checkpoint, 1)
		tk.Equal(t, "time", took, time.Millisecond)
	})
}

func TestImporterShutsDownWhileAWriteHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checkpoint, took, err := importFromSilentPipe(t, after(t, 5*time.Second), func(ctx context.Context) error { return tk.Sleep(ctx, time.Hour) })
		tk.Is(t, err, context.Canceled)
		tk.Equal(t, "checkpoint", checkpoint, 0)
		tk.Equal(t, "time", took, 35*time.Second)
	})
}
