package collective_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/tensor"
)

var huge = flag.Bool("huge", false, "also move more than 2 GiB in one call, which takes 5 GiB of memory")

// portable are the tests that run on any group.
const portable = "-test.run=^Test(Mismatch.*|Abort|AnAbort.*|ALostRank.*|StoredDTypes.*)$"

func processBackends() []string {
	return slices.DeleteFunc([]string{"shm", "tcp"}, func(name string) bool { return !collective.Available(name) })
}

func startRanks(t *testing.T, role string, n int, env ...string) (ranks []*ranktest.Process) {
	address := ranktest.FreeAddress(t)
	ranks = make([]*ranktest.Process, n)
	for r := n - 1; r >= 0; r-- { // rank 0, where they meet, starts last
		ranks[r] = ranktest.Start(t, role, ranktest.Place(r, n, address, env...), ranktest.Self(t))
	}
	return ranks
}

func TestInitWithoutALauncher(t *testing.T) {
	g, err := collective.Init(t.Context(), collective.Config{})
	require.NoError(t, err)
	x := []float32{0}
	require.NoError(t, g.AllReduce(t.Context(), tensor.BufferOf(x), tensor.BufferOf([]float32{7}), collective.Average))
	require.Equal(t, []float32{7}, x)
	require.NoError(t, g.Close())
}

func TestInitNamesWhatIsWrong(t *testing.T) {
	const place = "VARFLOW_RANK=0 VARFLOW_SIZE=2 "
	for environment, want := range map[string]string{
		"":                               "no launcher found",
		"VARFLOW_BACKEND=nccl":           `unknown back end "nccl": this program has local, mpi, shm, tcp`,
		"VARFLOW_PEER_TIMEOUT=soon":      "VARFLOW_PEER_TIMEOUT",
		"SLURM_PROCID=0 SLURM_NTASKS=2":  "start it with srun",
		place:                            "set VARFLOW_ADDR",
		place + "VARFLOW_BACKEND=local":  "cannot join",
		place + "VARFLOW_ADDR=192.0.2.1": "set VARFLOW_SECRET",
		place + "VARFLOW_ADDR=127.0.0.1 VARFLOW_TLS=1": "TLS needs the job's secret",
		place + "VARFLOW_INTERFACE=nonesuch0":          `interface "nonesuch0"`,
	} {
		t.Run(want, func(t *testing.T) {
			for setting := range strings.FieldsSeq(environment) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			_, err := collective.Init(t.Context(), collective.Config{Strict: true})
			require.ErrorContains(t, err, want)
		})
	}
}

func TestInitChoosesTheBackEnd(t *testing.T) {
	for r, rank := range startRanks(t, "describe", 3) {
		require.Equal(t, fmt.Sprintf("rank %d of 3, local rank %[1]d, on %s\n", r, processBackends()[0]), rank.Succeed())
	}

	address := ranktest.FreeAddress(t)
	first := ranktest.Start(t, "describe", ranktest.Place(0, 2, address), ranktest.Self(t))
	second := ranktest.Start(t, "describe", ranktest.Place(1, 2, address, "VARFLOW_BACKEND=tcp"), ranktest.Self(t))
	for _, rank := range []*ranktest.Process{first, second} {
		rank.Expect(`rank 0 wants the back end "", and rank 1 "tcp"`)
	}
}

func TestAStartThatTimesOutListsTheAbsent(t *testing.T) {
	t.Parallel()
	address := ranktest.FreeAddress(t)
	start := func(rank int, timeout string) *ranktest.Process {
		return ranktest.Start(t, "describe", ranktest.Place(rank, 4, address, "VARFLOW_START_TIMEOUT="+timeout), ranktest.Self(t))
	}
	start(1, "50ms").Expect("absent ranks: 0")
	for _, rank := range []*ranktest.Process{start(2, "1m"), start(0, "3s")} {
		require.Contains(t, rank.Expect("did not meet in 3s"), "absent ranks: 1, 3")
	}
}

func TestAKilledRankFailsTheSurvivors(t *testing.T) {
	for _, name := range processBackends() {
		for victim := range 2 {
			ranks := startRanks(t, "churn", 4, "VARFLOW_BACKEND="+name)
			for _, rank := range ranks {
				rank.Expect("running")
			}
			require.NoError(t, ranks[victim].Kill())
			for _, rank := range slices.Delete(ranks, victim, victim+1) {
				rank.Expect(fmt.Sprintf("failed: rank %d: rank lost", victim))
			}
		}
	}
}

func TestAnOpsPanicReachesAllProcesses(t *testing.T) {
	const want = `op "allreduce x": rank 1: op "store": panic: runtime error: invalid memory address or nil pointer dereference`
	for _, name := range processBackends() {
		for _, rank := range startRanks(t, "crash", 2, "VARFLOW_BACKEND="+name) {
			require.Equal(t, want+"\n", rank.Succeed())
		}
	}
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		require.Equal(t, 2, strings.Count(ranktest.Start(t, "crash", nil, mpirun(2)...).Succeed(), want))
	})
}

func TestMPI(t *testing.T) {
	ranktest.EachMPI(t, func(t *testing.T, name string, mpirun func(int, ...string) []string) {
		require.Equal(t, 3, strings.Count(ranktest.Start(t, "tests", nil, mpirun(3, portable)...).Succeed(), "PASS"))

		for _, backend := range []string{"mpi", "tcp"} {
			output := ranktest.Start(t, "describe", []string{"VARFLOW_BACKEND=" + backend}, mpirun(2)...).Succeed()
			require.Contains(t, output, "rank 1 of 2, local rank 1, on "+backend)
		}

		other := map[string]string{"Open MPI": "libmpich.so.12", "MPICH": "libmpi.so.40"}[name]
		for library, want := range map[string]string{
			other:       "the launcher started 2 ranks, but",
			"/no/such":  "install Open MPI or MPICH",
			"libm.so.6": "is not Open MPI or MPICH",
		} {
			env := []string{"VARFLOW_MPI_LIBRARY=" + library, "UCX_TLS=self,sm", "OMPI_MCA_btl=self", "OMPI_MCA_ess_singleton_isolated=1"}
			output, status := ranktest.Start(t, "describe", env, mpirun(2)...).Finish()
			require.NotZero(t, status)
			require.Contains(t, output, want)
		}
	})
}

func TestMPIEndsAJobThatCannotRecover(t *testing.T) {
	t.Parallel()
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		t.Parallel()
		output, status := ranktest.Start(t, "desert", nil, mpirun(2)...).Finish()
		require.NotZero(t, status)
		require.Contains(t, output, "rank 0 ends the job, since MPI cannot recover from this: rank 0: group aborted: boom")
	})
}

func TestMPIPrintsTheCauseWhileTheJobCanStillGoOn(t *testing.T) {
	t.Parallel()
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		t.Parallel()
		for _, role := range []string{"late-to-close", "late-to-call"} {
			job := ranktest.Start(t, role, nil, mpirun(2)...)
			require.Contains(t, job.Expect("if it is still stuck in 5s, rank 1 ends the job"), "boom")
			_, err := fmt.Fprintln(job.Stdin)
			require.NoError(t, err)
			job.Succeed()
		}
	})
}

func TestMoreThan2GiB(t *testing.T) {
	if !*huge {
		t.Skip("run with -huge")
	}
	require.NoError(t, collective.RunLocal(t.Context(), 2, roles["huge"]))
	for _, name := range processBackends() {
		for _, rank := range startRanks(t, "huge", 2, "VARFLOW_BACKEND="+name) {
			rank.Succeed()
		}
	}
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		ranktest.Start(t, "huge", nil, mpirun(2)...).Succeed()
	})
}
