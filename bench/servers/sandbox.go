//go:build unix

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// A sandbox holds the temporary folder and the port of one server, and what must be stopped.
type sandbox struct {
	dir      string
	port     int
	user     *syscall.Credential // whom programs run as; nil for the current user
	cleanups []func()
}

func newSandbox(ctx context.Context) (*sandbox, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer free.Close()
	dir, err := os.MkdirTemp("", "batch-servers-")
	return &sandbox{dir: dir, port: free.Addr().(*net.TCPAddr).Port}, err
}

func (b *sandbox) address() string { return fmt.Sprintf("127.0.0.1:%d", b.port) }

func (b *sandbox) onClose(cleanup func()) { b.cleanups = append(b.cleanups, cleanup) }

func (b *sandbox) close() {
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
	os.RemoveAll(b.dir)
}

// find looks for a program in PATH, and then where Debian's package pkg puts it.
func find(program, pkg string) (string, error) {
	postgres, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program)
	for _, name := range append([]string{program, "/usr/sbin/" + program}, postgres...) {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is missing: on Debian, run apt-get install %s", program, pkg)
}

func (b *sandbox) command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.SysProcAttr = b.dir, &syscall.SysProcAttr{Credential: b.user}
	// Each of the servers takes an interrupt as the order to stop at once, and cleanly.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// serve starts a server that runs until the sandbox is closed, and waits until ready succeeds.
func (b *sandbox) serve(ctx context.Context, ready request, path string, args ...string) error {
	output, err := os.Create(filepath.Join(b.dir, "output"))
	if err != nil {
		return err
	}
	defer output.Close()
	alive, stop := context.WithCancel(ctx)
	cmd := b.command(alive, path, args...)
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		stop()
		return err
	}
	b.onClose(func() {
		stop()
		cmd.Wait()
	})

	starting, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for starting.Err() == nil {
		time.Sleep(100 * time.Millisecond)
		if err = ready(starting, 0); err == nil {
			return nil
		}
	}
	said, _ := os.ReadFile(output.Name())
	return fmt.Errorf("%s did not start: %v\n%s", path, err, said)
}
