//go:build unix

package launch

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// family is the ranks and all that they start, as one process group.
//
// The group's leader is a reaper: this program again, reading a pipe whose other end only the launcher holds. When the
// launcher ends, by SIGKILL too, the pipe closes and the reaper kills the group.
type family struct {
	reaper   *exec.Cmd
	lifeline io.Closer
	killed   bool
}

const reaperArgument = "VARFLOW_REAPER"

// ServeReaper does not return if this process was started as a reaper. Call it first in main.
func ServeReaper() {
	if len(os.Args) != 2 || os.Args[1] != reaperArgument || syscall.Getpgrp() != os.Getpid() || os.Getenv(reaperArgument) == "" {
		return
	}
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	fmt.Println()
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = syscall.Kill(-os.Getpid(), syscall.SIGKILL)
	os.Exit(1)
}

func newFamily() (*family, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	f := &family{reaper: exec.Command(self, reaperArgument)}
	f.reaper.Env, f.reaper.SysProcAttr = append(os.Environ(), reaperArgument+"=1"), &syscall.SysProcAttr{Setpgid: true}
	lifeline, err1 := f.reaper.StdinPipe()
	ready, err2 := f.reaper.StdoutPipe()
	if err := cmp.Or(err1, err2, f.reaper.Start()); err != nil {
		return nil, err
	}
	f.lifeline = lifeline
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		f.kill()
		return nil, fmt.Errorf("the process that cleans up after the ranks did not start: %w", err)
	}
	return f, nil
}

func (f *family) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: f.reaper.Process.Pid}
	return cmd.Start()
}

// signal is safe until the reaper has been awaited, since until then its number cannot name another group.
func (f *family) signal(s syscall.Signal) {
	if !f.killed {
		_ = syscall.Kill(-f.reaper.Process.Pid, s)
	}
}

func (f *family) kill() {
	if f.signal(syscall.SIGKILL); !f.killed {
		f.killed = true
		_, _ = f.lifeline.Close(), f.reaper.Wait()
	}
}
