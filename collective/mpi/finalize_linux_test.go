package mpi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/varflow/varflow/internal/testsupport/mpitest"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/tensor"
)

func TestAFinalizeThatNeverReturnsStillEndsTheJobWell(t *testing.T) {
	t.Parallel()
	mpitest.Each(t, func(t *testing.T, mpi mpitest.Installation) {
		env := []string{wrap(t, "stuck.c", mpi), "VARFLOW_PEER_TIMEOUT=200ms"}
		output := ranktest.Start(t, "outlive", env, mpi.Command(2)...).Succeed()
		require.Equal(t, 2, strings.Count(output, "goes on without MPI_Finalize, which has not returned in 200ms"), output)
		require.Contains(t, output, "rank 1 has outlived rank 0")
	})
}

func TestARankOutlivesOneThatHasClosedAndExited(t *testing.T) {
	t.Parallel()
	mpitest.Each(t, func(t *testing.T, mpi mpitest.Installation) {
		output := ranktest.Start(t, "outlive", nil, mpi.Command(2)...).Succeed()
		require.Contains(t, output, "rank 1 has outlived rank 0")
		require.NotRegexp(t, `WARN|varflow:|deprecated`, output, "an ordinary job prints no warning")
	})
}

// outliveRankZero has rank 1 print a line well after rank 0 has closed and exited. With a short PeerTimeout, rank 1 is
// also later than that to close, and rank 0 fails if it has not waited.
func outliveRankZero() error {
	minFinalizeTimeout = 0
	g, err := join()
	if err != nil {
		return err
	}
	pid := []int32{int32(os.Getpid())}
	if err := g.Broadcast(context.Background(), tensor.BufferOf(pid), 0); err != nil {
		return err
	}
	if g.Rank() == 0 {
		return g.Close()
	}

	exit, err := unix.PidfdOpen(int(pid[0]), 0)
	if err != nil {
		return err
	}
	if timeout, err := time.ParseDuration(os.Getenv("VARFLOW_PEER_TIMEOUT")); err == nil {
		if exitsWithin(exit, 2*timeout+muteTime) {
			return errors.New("rank 0 has not waited for this rank to close")
		}
	}
	if err := g.Close(); err != nil {
		return err
	}
	if !exitsWithin(exit, time.Minute) {
		return errors.New("rank 0 has not exited")
	}
	time.Sleep(100 * time.Millisecond) // No event tells that a launcher will not kill this rank.
	fmt.Println("rank 1 has outlived rank 0")
	return nil
}

func exitsWithin(process int, limit time.Duration) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, int(limit.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}
