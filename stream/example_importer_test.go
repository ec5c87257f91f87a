package stream_test

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"sync"
	"testing/iotest"
	"time"

	"github.com/batch/batch"
	"github.com/batch/batch/stream"
)

// An importer that resumes: it checks the rows of a CSV file in parallel, writes them in
// groups, and keeps a checkpoint. Rows past the checkpoint may be written again, and out
// of order, so they are stored under their numbers. The file must not change between runs.
func Example_importer() {
	var table sync.Map // stands for a database, and checkpoint for a value in it
	checkpoint := 0
	write := func(_ context.Context, rows []row) (last int, _ error) {
		for _, r := range rows {
			table.Store(r.number, r)
		}
		return rows[len(rows)-1].number, nil
	}
	save := func(last int) error { checkpoint = last; return nil }

	shutdown := context.Background() // or signal.NotifyContext
	const file = "product,price\ntea,7\nrice,eight\nsalt,25\n"
	cutOff := io.MultiReader(strings.NewReader(file[:len(file)-2]), iotest.ErrReader(errors.New("connection reset")))
	for _, input := range []io.Reader{cutOff, strings.NewReader(file)} {
		err := importCSV(shutdown, input, checkpoint, write, save)
		fmt.Println("checkpoint at", checkpoint, err)
	}
	for _, r := range table.Range {
		fmt.Println(r)
	}
	// Unordered output:
	// checkpoint at 2 connection reset
	// checkpoint at 3 <nil>
	// {1 [tea 7] 7 }
	// {2 [rice eight] 0 the price is no number}
	// {3 [salt 25] 25 }
}

type row struct {
	number   int // from 1, after the header
	fields   []string
	price    int
	rejected string // why the row is bad, if it is; write lists such rows apart
}

// importCSV imports the rows of file that come after checkpoint, and returns nil only if
// it got to the end. write stores a group, and returns the number of its last row. save
// keeps the checkpoint for the next run. At shutdown, the rows in hand are still written.
// That waits for a read under way, so open a network stream with the context of the shutdown.
func importCSV(shutdown context.Context, file io.Reader, checkpoint int,
	write func(context.Context, []row) (last int, _ error), save func(checkpoint int) error) error {
	const writers = 4
	checked := stream.Map(8, stream.FromSeq2(readRows(file, checkpoint)), checkRow)
	groups := stream.Chunk(checked, 500, time.Second)
	write = batch.Wrap(write, batch.WithTimeout(time.Minute), batch.WithRetry(batch.Backoff(4, time.Second, time.Minute)))
	// The results come in input order, so the checkpoint never passes a row that is not
	// stored. The window keeps groups from piling up before the writers.
	written := stream.Map(writers, groups, write, stream.WithWindow(writers))
	for last, err := range written.Until(shutdown).All(context.WithoutCancel(shutdown)) {
		if err == nil {
			err = save(last)
		}
		if err != nil {
			return err
		}
	}
	return shutdown.Err() // a stream that Until has stopped halfway ends without an error
}

// checkRow marks a bad row. It keeps its error for what should stop the import, since
// every later run would stop at the same row.
func checkRow(_ context.Context, r row) (row, error) {
	if len(r.fields) != 2 {
		r.rejected = "it needs two fields"
	} else if price, err := strconv.Atoi(r.fields[1]); err != nil {
		r.rejected = "the price is no number"
	} else {
		r.price = price
	}
	return r, nil
}

// readRows skips the header and the rows up to checkpoint. Broken quoting is an error,
// because it leaves unknown where the next row begins.
func readRows(file io.Reader, checkpoint int) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		reader := csv.NewReader(file)
		reader.FieldsPerRecord = -1 // checkRow counts them
		for number := 0; ; number++ {
			fields, err := reader.Read()
			if err == nil && number <= checkpoint {
				continue
			}
			if err == io.EOF || !yield(row{number: number, fields: fields}, err) {
				return
			}
		}
	}
}
