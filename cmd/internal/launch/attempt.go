package launch

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

type exit struct {
	rank  int
	state *os.ProcessState
}

// attempt starts all ranks, and returns when they and all that they started are gone.
func (j *Job) attempt(restarts int, signals <-chan os.Signal) error {
	env, err := j.environment(restarts)
	if err != nil {
		return err
	}
	family, err := newFamily()
	if err != nil {
		return err
	}
	var out output
	defer out.wait()
	defer family.kill()

	exits := make(chan exit, j.Ranks)
	for rank := range j.Ranks {
		cmd := exec.Command(j.Command[0], j.Command[1:]...)
		cmd.Env = j.rankEnvironment(env, rank)
		err := out.attach(cmd, rank, j.Stdout, j.Stderr, func() error { return family.start(cmd) })
		if err != nil {
			return fmt.Errorf("rank %d: %w", rank, err)
		}
		go func() {
			_ = cmd.Wait() // its pipes are files, so there is no error but the state
			exits <- exit{rank, cmd.ProcessState}
		}()
	}
	return j.supervise(family, exits, signals)
}

func (j *Job) supervise(family *family, exits <-chan exit, signals <-chan os.Signal) error {
	var failure *Failure
	var deadline <-chan time.Time
	asked := false
	for running := j.Ranks; running > 0; {
		select {
		case e := <-exits:
			if running--; !e.state.Success() && failure == nil {
				failure = &Failure{Status: exitStatus(e.state), text: fmt.Sprintf("rank %d failed first: %v", e.rank, e.state)}
				deadline = time.After(j.Grace)
			}
		case s := <-signals:
			if failure != nil && failure.final {
				family.kill()
				continue
			}
			number, _ := s.(syscall.Signal)
			failure = &Failure{Status: 128 + int(number), text: fmt.Sprintf("stopped by the signal %q", s), final: true}
			family.signal(number)
			asked, deadline = true, time.After(j.Grace)
		case <-deadline:
			if asked {
				family.kill()
				continue
			}
			family.signal(syscall.SIGTERM)
			asked, deadline = true, time.After(j.Grace)
		}
	}
	if failure == nil {
		return nil
	}
	return failure
}

// exitStatus is a shell's.
func exitStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}
