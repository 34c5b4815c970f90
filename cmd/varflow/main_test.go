package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/tensor"
)

func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		goleak.VerifyTestMain(m)
	}
	if len(os.Args) > 1 && os.Args[1] == failingRankArgument {
		runFailingRank(os.Args[2], os.Args[3])
	}
	if len(os.Args) > 1 && os.Args[1] == tellArgument {
		tellStanding(os.Args[2])
	}
	if len(os.Args) > 1 && os.Args[1] == elasticRankArgument {
		runElasticRank(os.Args[2])
	}
	if len(os.Args) > 1 && os.Args[1] == faultyRankArgument {
		runFaultyRank(os.Args[2], os.Args[3])
	}
	if len(os.Args) > 1 && os.Args[1] == hangingRankArgument {
		runHangingRank(os.Args[2])
	}
	main()
}

func varflow(t *testing.T, env []string, args ...string) *ranktest.Process {
	return ranktest.Start(t, "varflow", env, append([]string{ranktest.Self(t)}, args...)...)
}

func TestRunAndBench(t *testing.T) {
	output := varflow(t, nil, "run", "-n", "3", "--backend", "TCP", ranktest.Self(t), "bench", "allreduce", "--sizes", "1M", "--iterations", "2").Succeed()
	require.Regexp(t, `^\[0\] # allreduce of float32 on 3 ranks, back end tcp\n.*wrong\n\[0\] +1048576( +[\d.]+){3} +0\n$`, output)
}

func TestBenchRunsGoroutinesInTheOnlyProcessOfALauncher(t *testing.T) {
	job := varflow(t, []string{"SLURM_PROCID=0", "SLURM_NTASKS=1"}, "bench", "allreduce", "-n", "3", "--sizes", "8", "--iterations", "1")
	require.Contains(t, job.Succeed(), "on 3 ranks, back end local")
}

func TestDoctor(t *testing.T) {
	output := varflow(t, []string{"RANK=1", "WORLD_SIZE=4", "MASTER_ADDR=head", "VARFLOW_MPI_LIBRARY=/no/such"}, "doctor").Succeed()
	require.Contains(t, output, "torchrun, rank 1 of 4, meeting at head:29517")
	require.Regexp(t, `back end tcp +available`, output)
	require.Regexp(t, `back end mpi +not available: `, output)
}

func TestDoctorDescribesThePlaceAsInitSeesIt(t *testing.T) {
	for want, env := range map[string][]string{
		"varflow run, rank 1 of 2, meeting at node1:4005": ranktest.Place(1, 2, "tcp://node1:4005"),
		"PMIx, rank 3 of as many as MPI finds":            {"PMIX_RANK=3"},
		"of 2; this process is in a Slurm job":            {"SLURM_PROCID=0", "SLURM_JOB_NUM_NODES=2"},
		"start it with srun to use the 4 tasks":           {"SLURM_NTASKS=4"},
	} {
		require.Contains(t, varflow(t, append(env, "VARFLOW_MPI_LIBRARY=/no/such"), "doctor").Succeed(), want)
	}
	output, status := varflow(t, ranktest.Place(1, 2, "http://node1"), "doctor").Finish()
	require.NotZero(t, status)
	require.Contains(t, output, `VARFLOW_ADDR is "http://node1"`)
}

func TestDoctorChecksAJob(t *testing.T) {
	output := varflow(t, nil, "run", "-n", "2", ranktest.Self(t), "doctor", "--check").Succeed()
	require.Contains(t, output, "[0] ok    stack/kvstore")
	require.Contains(t, output, "[0] skip  collectives/rankorder: it needs 3 ranks")
}

func TestTraceMergeAndSummary(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HOROVOD_TIMELINE", filepath.Join(dir, "timeline.json"))
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, collective.RunLocal(t.Context(), 3, func(ctx context.Context, g *collective.Group) error {
			e, err := engine.New(engine.Config{})
			if err != nil {
				return err
			}
			hvd, err := horovod.New(ctx, e, g, horovod.Config{})
			if err == nil {
				time.Sleep([]time.Duration{0, time.Second, 0}[g.Rank()])
				x := tensor.New[float32](4)
				hvd.AllReduce(ctx, "x", x, x, collective.Sum)
				err = hvd.Close(ctx)
			}
			return errors.Join(err, e.Close(ctx))
		}))
	})
	paths := []string{filepath.Join(dir, "timeline.json"), filepath.Join(dir, "timeline.rank1.json"), filepath.Join(dir, "timeline.rank2.json")}
	merged := filepath.Join(dir, "merged")
	varflow(t, nil, append([]string{"trace", "merge", "-o", merged}, paths...)...).Succeed()
	summary := varflow(t, nil, "trace", "summary", merged).Succeed()
	require.Regexp(t, `(?s)^rank 0: 1 ops.*rank 2: 1 ops.*allreduce x.*straggler: rank 1\n[^\n]*\n1 +100% +2s\n$`, summary)

	output, _ := varflow(t, nil, "trace", "merge", "-o", merged, merged, paths[0]).Finish()
	require.Contains(t, output, "two traces are of rank 0")
	require.Equal(t, summary, varflow(t, nil, "trace", "summary", merged).Succeed())
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"run -- true":                   "-n is 0",
		"run -n 2":                      "no program",
		"run -n 2 --min-ranks 0 true":   "--min-ranks is 0: want 1 to 2",
		"run -n 2 --min-ranks 3 true":   "--min-ranks is 3: want 1 to 2",
		"run -n 2 --backend mpi true":   "mpirun",
		"run -n 2 --grace soon true":    "want a time",
		"run -n 2 ./nonesuch":           "nonesuch",
		"bench gather":                  `invalid argument "gather"`,
		"bench allreduce --backend shm": "no launcher found",
	} {
		output, status := varflow(t, nil, strings.Fields(args)...).Finish()
		require.Equal(t, 1, status)
		require.Contains(t, output, want)
	}
}
