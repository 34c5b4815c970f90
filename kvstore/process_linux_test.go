package kvstore_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/kvstore"
)

func TestAServersProcessThatIsStopped(t *testing.T) {
	if world != nil {
		stopTheServer(t)
		return
	}
	t.Parallel()
	check := func(t *testing.T, p *ranktest.Process) {
		assert.Contains(t, p.Expect("stall: a rank of a kvstore does not answer"), `"missing":"rank 2"`)
		p.Expect("the kvstore has waited 2s for rank 2")
	}
	t.Run("shm", func(t *testing.T) {
		t.Parallel()
		ranks := startRanks(t, "shm", "test", "TestAServersProcessThatIsStopped")
		check(t, ranks[0])
		for _, rank := range ranks {
			rank.Succeed()
		}
	})
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		t.Parallel()
		p := ranktest.Start(t, "test", nil, mpirun(3, "-test.run=^TestAServersProcessThatIsStopped$")...)
		check(t, p)
		// If MPI cannot give back the memory of a send, the job ends where the call would.
		if output, status := p.Finish(); status != 0 {
			assert.Contains(t, output, "ends the job, since MPI cannot recover")
		}
	})
}

// stopTheServer is each rank's program. Ranks 0 and 1 work, and rank 0 stops rank 2.
func stopTheServer(t *testing.T) {
	ctx := t.Context()
	e, err := engine.New(engine.Config{Workers: 1, Logger: zap.NewExample()})
	require.NoError(t, err)
	defer e.Close(ctx)
	s, err := kvstore.New(ctx, e, kvstore.Config{
		Group: world, Servers: 1, Mode: kvstore.Async, StallWarning: time.Second, StallTimeout: 2 * time.Second,
		Commands: map[string]func(context.Context, []byte) ([]byte, error){
			"pid": func(context.Context, []byte) ([]byte, error) { return fmt.Append(nil, os.Getpid()), nil },
		},
	})
	require.NoError(t, err)
	defer s.Close(ctx)
	if !s.IsWorker() {
		return
	}
	x := filled(1)
	s.Init(ctx, "x", x)
	require.NoError(t, s.Barrier(ctx))
	if world.Rank() != 0 {
		return
	}
	answers, err := s.Command(ctx, "pid", nil)
	require.NoError(t, err)
	server, err := strconv.Atoi(string(answers[0]))
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(server, syscall.SIGSTOP))
	defer syscall.Kill(server, syscall.SIGCONT) //nolint:errcheck // it may be gone
	for err == nil {                            // A signal takes a moment to reach all threads.
		s.PushPull(ctx, "x", x, x)
		err = e.Wait(ctx, x)
	}
	assert.ErrorIs(t, err, horovod.ErrStalled)
	fmt.Println(err)
}
