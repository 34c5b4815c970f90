package launcher_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/tensor"
)

// The tests of this package start its binary under launchers. In the role "rank" it joins its job, and prints an outcome.
const (
	joinedMark = "outcome: joined "
	failedMark = "outcome: failed "
)

// beforeInit prepares the process of a rank.
var beforeInit = func() error { return nil }

func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		ranktest.OverlapWaits()
		os.Exit(m.Run())
	}
	if err := runRank(context.Background()); err != nil {
		fmt.Println(failedMark + strings.ReplaceAll(err.Error(), "\n", "; "))
		os.Exit(1)
	}
}

func runRank(ctx context.Context) error {
	if err := beforeInit(); err != nil {
		return err
	}
	g, err := collective.Init(ctx, collective.Config{})
	if err != nil {
		return err
	}
	switch ranktest.Role() {
	case "rank that splits":
		err = talkInReverseOrder(ctx, g)
	case "rank that dies":
		if g.Rank() == 1 {
			os.Exit(1)
		}
		err = g.Barrier(ctx)
	case "rank that sums":
		err = sumMegabyte(ctx, g)
	}
	if err == nil {
		fmt.Printf("%s%d/%d on %s\n", joinedMark, g.Rank(), g.Size(), g.BackendName())
	}
	return errors.Join(err, g.CloseWithError(err))
}

// sumMegabyte is large enough for MPI's own all-reduce, which a job on one host does not reach.
func sumMegabyte(ctx context.Context, g *collective.Group) error {
	values := make([]float32, 1<<18)
	for i := range values {
		values[i] = float32(i * (g.Rank() + 1))
	}
	if err := g.AllReduce(ctx, tensor.BufferOf(values), tensor.BufferOf(values), collective.Sum); err != nil {
		return err
	}
	for i, got := range values {
		if want := float32(i * g.Size() * (g.Size() + 1) / 2); got != want {
			return fmt.Errorf("element %d of the sum is %v, not %v", i, got, want)
		}
	}
	return nil
}

// talkInReverseOrder makes each rank dial those that have dialed it in the first group.
func talkInReverseOrder(ctx context.Context, g *collective.Group) error {
	reversed, err := g.Split(ctx, 0, g.Size()-g.Rank())
	if err != nil {
		return err
	}
	defer reversed.Close()
	return reversed.AllGather(ctx, tensor.BufferOf(make([]int64, g.Size())), tensor.BufferOf([]int64{1}))
}

// requireJob reads the outcomes of all ranks of a job from the output of their launcher.
func requireJob(t *testing.T, launcher *ranktest.Process, size int, backend string) {
	t.Helper()
	requireRanks(t, slices.Repeat([]*ranktest.Process{launcher}, size), backend)
}

// requireRanks reads one outcome from each process.
func requireRanks(t *testing.T, ranks []*ranktest.Process, backend string) {
	t.Helper()
	var want, got []string
	for r, rank := range ranks {
		want = append(want, fmt.Sprintf("%d/%d on %s", r, len(ranks), backend))
		line := rank.Expect("outcome: ")
		require.Contains(t, line, joinedMark)
		_, outcome, _ := strings.Cut(line, joinedMark)
		got = append(got, strings.TrimSpace(outcome))
	}
	require.ElementsMatch(t, want, got)
}

func TestMPICHByPort(t *testing.T) {
	ranktest.EachMPI(t, func(t *testing.T, name string, mpirun func(int, ...string) []string) {
		if name != "MPICH" {
			return
		}
		start := func(env ...string) *ranktest.Process {
			env = append([]string{"VARFLOW_MPI_LIBRARY=libmpich.so.12"}, env...)
			return ranktest.Start(t, "rank", env, slices.Insert(mpirun(2), 1, "-pmi-port")...)
		}
		requireJob(t, start(), 2, "mpi")
		requireJob(t, start("VARFLOW_BACKEND=tcp", "VARFLOW_ADDR="+ranktest.FreeAddress(t)), 2, "tcp")

		// Open MPI's library does not understand this launcher, and takes each process for a job.
		job := start("VARFLOW_MPI_LIBRARY=libmpi.so.40", "OMPI_MCA_btl=self", "OMPI_MCA_ess_singleton_isolated=1")
		require.Contains(t, job.Expect("outcome: "), failedMark)
	})
}

func TestRanksThatWantDifferentBackEndsUnderMPIAreTold(t *testing.T) {
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		command := mpirun(1, ":", "-n", "1", "env", "VARFLOW_BACKEND=tcp", ranktest.Self(t))
		require.Contains(t, ranktest.Start(t, "rank", nil, command...).Expect("outcome: "), `wants the back end "mpi", and rank 1 "tcp"`)
	})
}

// Without its own variables, Open MPI's launcher looks like prterun and any other that only speaks PMIx.
func TestPMIxAlone(t *testing.T) {
	ranktest.EachMPI(t, func(t *testing.T, name string, mpirun func(int, ...string) []string) {
		if name != "Open MPI" {
			return
		}
		command := mpirun(2)
		command = slices.Insert(command, len(command)-1, "env", "-u", "OMPI_COMM_WORLD_RANK", "-u", "OMPI_COMM_WORLD_SIZE")
		requireJob(t, ranktest.Start(t, "rank", nil, command...), 2, "mpi")

		// Rank 0 cannot tell a library that does not understand the launcher from a job of one.
		command[slices.Index(command, "-n")+1] = "1"
		require.Contains(t, ranktest.Start(t, "rank", nil, command...).Succeed(), "varflow: MPI sees one rank")
	})
}
