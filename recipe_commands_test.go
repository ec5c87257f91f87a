//go:build unix && !aix && !solaris

package batch_test

import (
	"context"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/batch/batch"
	tk "github.com/batch/batch/internal/testkit"
)

// runWithGrandchild runs a script whose child, in the background, answers a question
// through two named pipes. The script goes on with rest, and started is called once that
// child runs. After the run, it asks the question and fails the test if an answer comes.
func runWithGrandchild(t *testing.T, ctx context.Context, rest string, started func()) error {
	t.Chdir(t.TempDir())
	for _, name := range []string{"questions", "answers"} {
		tk.Is(t, syscall.Mkfifo(name, 0o600), nil)
	}
	open := func(name string, flag int) *os.File { // waits until the other end is open
		file, err := os.OpenFile(name, flag, 0)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { file.Close() })
		return file
	}

	script := `exec 3<questions 4>answers; /bin/sh -c 'echo >&4; read question <&3; echo alive >&4' >/dev/null 2>&1 & ` + rest
	ended := make(chan error)
	go func() {
		_, err := batch.Map(ctx, 1, []string{script}, runScript)
		ended <- err
	}()
	questions, answers := open("questions", os.O_WRONLY), open("answers", os.O_RDONLY)
	answers.Read(make([]byte, 1)) // the child's first line, or the end if it was killed before that
	started()
	err := <-ended

	io.WriteString(questions, "anyone there?\n") // fails if nobody is left to read it
	answer, readErr := io.ReadAll(answers)
	tk.Is(t, readErr, nil)
	tk.Equal(t, "the answer of the grandchild", string(answer), "")
	return err
}

func TestCommandsLeaveNoGrandchildAtAStop(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := runWithGrandchild(t, ctx, "wait", cancel)
	tk.Is(t, batch.ErrorAt(err, 0), batch.ErrInterrupted)
}

func TestCommandsLeaveNoGrandchildInTheBackground(t *testing.T) {
	err := runWithGrandchild(t, t.Context(), "exit", func() {})
	tk.Is(t, err, nil)
}
