package stream_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing/iotest"

	"github.com/batch/batch/stream"
)

// The lines of a reader as a source. It reads ahead, and Until would lose those lines,
// which a pipe cannot give again. So on a pipe, do not use Until, but have the writer
// close its end: the stream then finishes every line, and ends.
func ExampleSource_lines() {
	download := io.MultiReader(strings.NewReader("\ufeff100\r\n250\r\n3"), iotest.ErrReader(errors.New("connection reset")))
	for line, err := range lines(download).All(context.Background()) {
		fmt.Printf("%q %v\n", line, err)
	}
	// Output:
	// "100" <nil>
	// "250" <nil>
	// "" connection reset
}

// lines returns a source of the lines of r, of any length, without their LF or CRLF or a
// byte order mark. A bare CR ends no line. It can be cancelled while r is silent, and a line
// that an error cut off does not pass for a whole one. After an early end, r is of no further use.
func lines(r io.Reader) stream.Source[string] {
	return func(ctx context.Context, yield func(string) bool) error {
		// A Read cannot be cancelled, and on os.Stdin not even Close ends it. So
		// read through a pipe. The goroutine ends when its last Read of r returns.
		pr, pw := io.Pipe()
		go func() {
			_, err := io.Copy(pw, r)
			pw.CloseWithError(err)
		}()
		defer pr.Close()
		defer context.AfterFunc(ctx, func() { pw.CloseWithError(ctx.Err()) })()

		reader := bufio.NewReader(pr)
		for mark := "\ufeff"; ; mark = "" {
			line, err := reader.ReadString('\n')
			if err != nil && err != io.EOF {
				return err // a bufio.Scanner would first pass on the line that was cut off
			}
			line = strings.TrimPrefix(line, mark)
			if line == "" || !yield(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")) {
				return nil
			}
		}
	}
}
