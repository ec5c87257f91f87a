//go:build unix

package batch_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/batch/batch"
)

// Shell commands on Unix, each in a process group of its own. Ctrl-C then reaches only this
// program, so no command dies before the stop and counts as a failure. The commands cannot
// read from the terminal, and get no time to clean up. They live on if they leave their
// group, or if this program dies of a signal that it does not catch.
func Example_commands() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	scripts := []string{"echo built", "echo no tests; exit 3"}
	outputs, err := batch.Map(ctx, 4, scripts, runScript, batch.WithTimeout(10*time.Minute), batch.ContinueOnError())
	for i := range scripts {
		fmt.Printf("%q %v\n", outputs[i], batch.ErrorAt(err, i))
	}
	// Output:
	// "built\n" <nil>
	// "no tests\n" item 1: exit status 3
}

// runScript returns all that script prints. Whether the script ends or ctx does, it kills
// every process that the script has started.
func runScript(ctx context.Context, script string) (string, error) {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// The default kills only the shell. A negative number stands for its whole group.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 10 * time.Second // in case a process in the background keeps the output open
	output, err := cmd.CombinedOutput()
	if cmd.Process != nil {
		cmd.Cancel() // for what the script has left in the background
	}
	if err != nil {
		err = errors.Join(err, ctx.Err()) // by itself, err may say only "signal: killed"
	}
	return string(output), err
}
