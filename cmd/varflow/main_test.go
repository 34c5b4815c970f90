package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/internal/ranktest"
)

func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		goleak.VerifyTestMain(m)
	}
	main()
}

func varflow(t *testing.T, env []string, args ...string) *ranktest.Process {
	return ranktest.Start(t, "varflow", env, append([]string{ranktest.Self(t)}, args...)...)
}

func TestRunAndBench(t *testing.T) {
	output := varflow(t, nil, "run", "-n", "3", "--backend", "tcp", ranktest.Self(t), "bench", "allreduce", "--sizes", "1M", "--iterations", "2").Succeed()
	require.Regexp(t, `^\[0\] # allreduce of float32 on 3 ranks, back end tcp\n.*wrong\n\[0\] +1048576( +[\d.]+){3} +0\n$`, output)
}

func TestMPIsOwnReductionsOnThreeRanks(t *testing.T) {
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		for _, name := range []string{"allreduce", "reducescatter"} {
			command := mpirun(3, "bench", name, "--sizes", "12,96K", "--iterations", "1", "--op", "average")
			require.Contains(t, ranktest.Start(t, "varflow", nil, command...).Succeed(), "3 ranks, back end mpi")
		}
	})
}

func TestDoctor(t *testing.T) {
	output := varflow(t, []string{"RANK=1", "WORLD_SIZE=4", "MASTER_ADDR=head", "VARFLOW_MPI_LIBRARY=/no/such"}, "doctor").Succeed()
	require.Contains(t, output, "torchrun, rank 1 of 4, meeting at head:29517")
	require.Regexp(t, `back end tcp +available`, output)
	require.Regexp(t, `back end mpi +not available: `, output)
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"run -- true":                   "-n is 0",
		"run -n 2":                      "no program",
		"run -n 2 --backend mpi true":   "mpirun",
		"run -n 2 ./nonesuch":           "nonesuch",
		"bench gather":                  `invalid argument "gather"`,
		"bench allreduce --backend shm": "no launcher found",
	} {
		output, status := varflow(t, nil, strings.Fields(args)...).Finish()
		require.Equal(t, 1, status)
		require.Contains(t, output, want)
	}
}
