package horovod_test

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/tensor"
)

const asRank = "-test.run=^TestAProcessThatIsStoppedDuringATransfer$"

func TestAProcessThatIsStoppedDuringATransfer(t *testing.T) {
	if role := ranktest.Role(); role != "" {
		stopRankOne(t, role)
		return
	}
	check := func(t *testing.T, p *ranktest.Process) {
		assert.Contains(t, p.Expect("stall: a transfer stands still"), `"missing":"rank 1"`)
		p.Expect("stood still for 2s, and rank 1 does not answer")
	}
	for _, role := range []string{"allreduce", "send"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			t.Run("shm", func(t *testing.T) {
				t.Parallel()
				address := ranktest.FreeAddress(t)
				var ranks [2]*ranktest.Process
				for rank := range ranks {
					ranks[rank] = ranktest.Start(t, role, ranktest.Place(rank, 2, address, "VARFLOW_BACKEND=shm"), ranktest.Self(t), asRank)
				}
				check(t, ranks[0])
				ranks[0].Succeed()
				ranks[1].Succeed()
			})
			ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
				t.Parallel()
				p := ranktest.Start(t, role, nil, mpirun(2, asRank)...)
				check(t, p)
				// If MPI has begun to move the data, it cannot give the memory back, and the job ends where a call would.
				if output, status := p.Finish(); status != 0 {
					assert.Contains(t, output, "ends the job, since MPI cannot recover")
				}
			})
		})
	}
}

// stopRankOne is each rank's program. Rank 1 makes its call, and rank 0 stops it before making its own.
func stopRankOne(t *testing.T, role string) {
	ctx := context.Background()
	g, err := collective.Init(ctx, collective.Config{Strict: true})
	require.NoError(t, err)
	defer g.Close()
	e, err := engine.New(engine.Config{Workers: 1})
	require.NoError(t, err)
	defer e.Close(ctx)
	s, err := horovod.New(ctx, e, g, horovod.Config{StallWarning: time.Second, StallTimeout: 2 * time.Second, Logger: zap.NewExample()})
	require.NoError(t, err)
	defer s.Close(ctx)

	// The process id follows the call on the same link, so rank 0 has heard of the call when it has the id.
	x, pid := tensor.New[float32](8<<20), tensor.Wrap([]int64{int64(os.Getpid())})
	r := rank{Session: s}
	call, tellID := func() { s.AllReduce(ctx, "x", x, x, collective.Sum) }, func() { s.Broadcast(ctx, "id", pid, pid, 1) }
	if role == "send" {
		call, tellID = func() { r.pass(ctx, x, 0, 1) }, func() { r.pass(ctx, pid, 1, 0) }
	}
	if s.Rank() == 1 {
		call()
		tellID()
		assert.ErrorIs(t, e.Wait(ctx, x), horovod.ErrStalled)
		return
	}
	tellID()
	require.NoError(t, e.Wait(ctx, pid))
	other := int(tensor.Data[int64](pid)[0])
	require.NoError(t, syscall.Kill(other, syscall.SIGSTOP))
	defer syscall.Kill(other, syscall.SIGCONT) //nolint:errcheck // it may be gone
	call()
	err = e.WaitAll(ctx)
	assert.ErrorIs(t, s.Err(), horovod.ErrStalled)
	fmt.Println(err)
}
