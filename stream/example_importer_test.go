package stream_test

import (
	"bufio"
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
	"unicode/utf8"

	"github.com/batch/batch"
	"github.com/batch/batch/stream"
)

// An importer that resumes: it checks the rows of a CSV file in parallel, writes them in
// groups, and keeps a checkpoint. Rows past the checkpoint may be written again, and out
// of order, so they are stored under their numbers. The file must not change between runs.
// An input that ends early without an error, as a pipe does if its writer dies, passes for whole.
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
// keeps the checkpoint for the next run. At shutdown, the rows in hand get 30 seconds to be
// written. After an early end, file is of no further use: open it again.
func importCSV(shutdown context.Context, file io.Reader, checkpoint int,
	write func(context.Context, []row) (last int, _ error), save func(checkpoint int) error) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(shutdown))
	defer cancel()
	defer context.AfterFunc(shutdown, func() { time.AfterFunc(30*time.Second, cancel) })()

	// A Read of file cannot be cancelled, but one of a pipe can. The goroutine ends when its
	// last Read of file returns.
	rows := func(ctx context.Context, yield func(row) bool) error {
		pr, pw := io.Pipe()
		go func() {
			_, err := io.Copy(pw, file)
			pw.CloseWithError(err)
		}()
		defer pr.Close()
		defer context.AfterFunc(ctx, func() { pw.CloseWithError(ctx.Err()) })()
		return stream.FromSeq2(readRows(pr, checkpoint))(ctx, yield)
	}

	const writers = 4
	checked := stream.Map(8, rows, checkRow)
	groups := stream.Chunk(checked, 500, time.Second)
	write = batch.Wrap(write, batch.WithTimeout(time.Minute), batch.WithRetry(batch.Backoff(4, time.Second, time.Minute)))
	// The results come in input order, so the checkpoint never passes a row that is not
	// stored. The window keeps groups from piling up before the writers.
	written := stream.Map(writers, groups, write, stream.WithWindow(writers))
	for last, err := range written.Until(shutdown).All(ctx) {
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
	} else if !utf8.ValidString(r.fields[0]) {
		r.rejected = "the product is not in UTF-8"
	} else if price, err := strconv.Atoi(strings.TrimSpace(r.fields[1])); err != nil {
		r.rejected = "the price is no number"
	} else {
		r.price = price
	}
	return r, nil
}

// readRows checks the header, and skips the rows up to checkpoint. Broken quoting is an
// error, because it leaves unknown where the next row begins.
func readRows(file io.Reader, checkpoint int) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		text := bufio.NewReader(file)
		if mark, _ := text.Peek(3); string(mark) == "\ufeff" {
			text.Discard(3)
		}
		reader := csv.NewReader(text)
		reader.FieldsPerRecord = -1 // checkRow counts them
		if err := readHeader(reader); err != nil {
			yield(row{}, err)
			return
		}
		for number := 1; ; number++ {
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

// readHeader fails unless the file has the columns that checkRow expects.
func readHeader(reader *csv.Reader) error {
	reader.LazyQuotes = true // so that a bare CR after a quote is not taken for bad quoting
	defer func() { reader.LazyQuotes = false }()
	fields, err := reader.Read()
	switch header := strings.Join(fields, ","); {
	case err != nil && err != io.EOF:
		return err
	case strings.Contains(header, "\r") && utf8.ValidString(header):
		return errors.New("the lines end in a bare CR: save the file with LF or CRLF")
	case len(fields) != 2 || !strings.EqualFold(strings.ReplaceAll(header, " ", ""), "product,price"):
		return fmt.Errorf("the file begins %.40q: it needs the two columns product,price, in UTF-8", header)
	}
	return nil
}
