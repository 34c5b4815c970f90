package mpi

import (
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/base/signals"
	"github.com/varflow/varflow/internal/testsupport/mpitest"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func TestTheProgramKeepsItsSignals(t *testing.T) {
	t.Parallel()
	mpitest.Each(t, func(t *testing.T, mpi mpitest.Installation) {
		for _, env := range [][]string{nil, {wrap(t, "greedy.c", mpi)}} {
			require.Contains(t, ranktest.Start(t, "signals", env, mpi.Command(1)...).Succeed(), "all signals kept")
		}
	})
}

// checkSignals asks for one signal before the start and for others after it, and ignores one.
func checkSignals() error {
	received := make(chan os.Signal, 1)
	signal.Notify(received, syscall.SIGUSR1)
	signal.Ignore(syscall.SIGTTOU)
	before, err := signals.Save()
	if err != nil {
		return err
	}
	if _, err := load(); err != nil {
		return err
	}
	if err := sameActions("load", before); err != nil {
		return err
	}
	g, err := join()
	if err != nil {
		return err
	}
	if err := sameActions("start", before); err != nil {
		return err
	}

	signal.Notify(received, syscall.SIGUSR2, syscall.SIGHUP, syscall.SIGTSTP)
	if before, err = signals.Save(); err != nil {
		return err
	}
	for _, s := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGHUP, syscall.SIGTSTP} {
		if err := signalEveryThread(s, received); err != nil {
			return err
		}
	}
	if err := g.Close(); err != nil {
		return err
	}
	if err := sameActions("finalize", before); err != nil {
		return err
	}
	fmt.Println("all signals kept")
	return signalEveryThread(syscall.SIGUSR1, received)
}

func sameActions(step string, before *signals.Actions) error {
	if changed := before.Changed(); len(changed) > 0 {
		return fmt.Errorf("the %s has changed the signals %d", step, changed)
	}
	return nil
}

// signalEveryThread waits for the signal to arrive from each thread, MPI's too, that does not block it.
func signalEveryThread(s syscall.Signal, received <-chan os.Signal) error {
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		return err
	}
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if !takesSignal(id, s) || syscall.Tgkill(os.Getpid(), id, s) != nil {
			continue
		}
		awaitSignal(id, s, received)
	}
	return nil
}

// awaitSignal also returns if the thread ends first, as the one that has finalized may.
func awaitSignal(thread int, s syscall.Signal, received <-chan os.Signal) {
	for {
		select {
		case got := <-received:
			if got == s {
				return
			}
		case <-time.After(100 * time.Millisecond):
			if !takesSignal(thread, s) {
				return
			}
		}
	}
}

func takesSignal(thread int, s syscall.Signal) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/self/task/%d/status", thread))
	_, rest, _ := strings.Cut(string(status), "SigBlk:\t")
	field, _, _ := strings.Cut(rest, "\n")
	blocked, err := strconv.ParseUint(field, 16, 64)
	return err == nil && blocked&(1<<(s-1)) == 0
}
