package launcher_test

import (
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// submit is a shell function that passes its arguments to sbatch, and prints the job's output until that is closed.
const submit = `submit() { mkfifo out; sbatch --quiet --output=out "$@"; cat out; }; `

// slurmCase is a command for the login node. It gives either a job of some size on a back end, or a failure.
type slurmCase struct {
	name, command string
	size          int
	backend       string
	failure       string
}

// runCases starts all jobs at once, since most of their time is spent waiting for Slurm. The cluster's end stops those
// that are left.
func runCases(t *testing.T, cluster *ranktest.Sandbox, cases []slurmCase) {
	env := []string{"VARFLOW_SECRET=for this test", "VARFLOW_START_TIMEOUT=1m", "SHELL=/bin/sh"}
	var jobs sync.WaitGroup
	for _, c := range cases {
		jobs.Go(func() {
			t.Run(c.name, func(t *testing.T) {
				if c.backend == "mpi" {
					ranktest.NeedMPI(t)
				}
				job := cluster.Start(t, "rank", env, submit+c.command)
				if c.failure != "" {
					require.Contains(t, job.Expect("outcome: "), c.failure)
				} else {
					requireJob(t, job, c.size, c.backend)
				}
			})
		})
	}
	jobs.Wait()
}

// documentedScript returns the manual's batch script, for two nodes and this binary.
func documentedScript(t *testing.T) string {
	page, err := os.ReadFile("../../../docs/launching.md")
	require.NoError(t, err)
	_, script, found := strings.Cut(string(page), "```sh\n#!/bin/sh\n#SBATCH --nodes=4 ")
	require.True(t, found)
	script, _, _ = strings.Cut(script, "```")
	return "#!/bin/sh\n#SBATCH --nodes=2 " + strings.Replace(script, "./mnist", `"$SELF"`, 1)
}

func TestSlurm(t *testing.T) {
	t.Parallel()
	const notInStep = "start it with srun"
	runCases(t, ranktest.NewSlurm(t, "SCRIPT="+documentedScript(t)), []slurmCase{
		{name: "the documented script", command: `unset VARFLOW_SECRET; echo "$SCRIPT" >job; submit job`, size: 4, backend: "tcp"},
		{name: "one node", command: `unset VARFLOW_SECRET; srun -N1 -n3 "$SELF"`, size: 3, backend: "shm"},
		{name: "two nodes", command: `srun -N2 -n3 "$SELF"`, size: 3, backend: "tcp"},
		{name: "two nodes and no secret", command: `unset VARFLOW_SECRET; srun -N2 "$SELF"`, failure: "set VARFLOW_SECRET"},
		{name: "arbitrary", command: `srun -n3 -m arbitrary -w n02,n01,n02 "$SELF"`, size: 3, backend: "tcp"},
		{name: "a port alone", command: `VARFLOW_ADDR=4005 srun -n3 -m arbitrary -w n02,n01,n02 "$SELF"`, size: 3, backend: "tcp"},
		{name: "heterogeneous at a port", command: `VARFLOW_ADDR=4006 srun -w n02 -n1 "$SELF" : -w n01 -n2 "$SELF"`, size: 3, backend: "tcp"},
		{name: "heterogeneous", command: `srun -w n02 -n1 "$SELF" : -w n01 -n2 "$SELF"`, size: 3, backend: "tcp"},
		{name: "a step of a larger job", command: `salloc -n4 srun -n2 --preserve-env "$SELF"`, size: 2, backend: "shm"},

		{name: "plain sbatch", command: `submit --wrap '"$SELF"'`, size: 1, backend: "local"},
		{name: "sbatch without srun", command: `VARFLOW_START_TIMEOUT= VARFLOW_ADDR=n01 submit -n4 --wrap '"$SELF"'`, failure: notInStep},
		{
			name:    "ranks by hand in sbatch",
			command: `VARFLOW_ADDR=localhost:4007 submit -N1 -n2 --wrap 'SLURM_PROCID=1 "$SELF" & "$SELF"; wait'`,
			size:    2, backend: "shm",
		},
		{name: "sbatch from a step", command: `mkfifo out; srun -n1 sbatch -n4 -o out --wrap '"$SELF"'; cat out`, failure: notInStep},
		{name: "salloc", command: `salloc -n4 "$SELF"`, size: 1, backend: "local"},
		{name: "salloc's shell", command: `echo '"$SELF"; exit' | salloc -n4`, size: 1, backend: "local"},
		{name: "srun in salloc's shell", command: `echo 'srun "$SELF"; exit' | salloc -N2 -n4`, size: 4, backend: "tcp"},
		{name: "srun's shell", command: `echo '"$SELF"; exit' | script -qc 'srun -n3 --pty sh' /dev/null`, size: 1, backend: "local"},
		{
			name:    "srun's shell with PMI",
			command: `echo '"$SELF"; exit' | script -qc 'srun -n2 --mpi=pmi2 --pty sh' /dev/null`,
			size:    1, backend: "local",
		},

		{
			name:    "torchrun's variables",
			command: `srun -N2 -n4 sh -c 'RANK=$SLURM_PROCID WORLD_SIZE=4 MASTER_ADDR=n01 MASTER_PORT=29500 "$SELF"'`,
			size:    4, backend: "tcp",
		},
		{
			name:    "Horovod's variables",
			command: `srun -N2 -n2 sh -c 'HOROVOD_RANK=$SLURM_PROCID HOROVOD_SIZE=2 "$SELF"'`,
			size:    2, backend: "tcp",
		},

		{name: "pmi2", command: `unset VARFLOW_SECRET; srun -N2 --mpi=pmi2 "$SELF"`, size: 2, backend: "mpi"},
		{
			name:    "a dead rank on MPI",
			command: `srun -N2 --mpi=pmi2 --kill-on-bad-exit env RANKTEST_ROLE='rank that dies' "$SELF" >/dev/null || echo outcome: ended`,
			backend: "mpi", failure: "ended",
		},
		{name: "pmix", command: `unset VARFLOW_SECRET; srun -N2 --mpi=pmix "$SELF"`, size: 2, backend: "mpi"},
	})
}

// The jobs run one at a time, since MPI's ranks poll. MPICH's deadlock in MPI_Finalize would strike most of them.
func TestSlurmJobsOnMPISumAndEnd(t *testing.T) {
	t.Parallel()
	ranktest.NeedMPI(t)
	cluster := ranktest.NewSlurm(t)
	for _, plugin := range []string{"pmix", "pmi2", "pmi2", "pmi2"} {
		job := cluster.Start(t, "rank that sums", nil, `srun -N2 --mpi=`+plugin+` "$SELF"`)
		requireJob(t, job, 2, "mpi")
		require.NotContains(t, job.Succeed(), "MPI_Finalize", plugin)
	}
}

func TestAnMPIThatDoesNotLoadIsReportedUnderSlurm(t *testing.T) {
	env := []string{"SLURM_PROCID=0", "SLURM_NTASKS=1", "SLURM_STEP_NODELIST=n01", "PMIX_RANK=0", "VARFLOW_MPI_LIBRARY=/no/such"}
	output := ranktest.Start(t, "rank", env, ranktest.Self(t)).Succeed()
	require.Regexp(t, `(?s)the job runs without MPI.*/no/such.*0/1 on shm`, output)
}

func TestSlurmWhoseNodesAreNotNamedAfterTheirHosts(t *testing.T) {
	t.Parallel()
	runCases(t, ranktest.NewSlurm(t, "NODES_HAVE_ALIASES=1"), []slurmCase{
		{name: "two nodes", command: `srun -N2 -n4 "$SELF"`, size: 4, backend: "tcp"},
		{name: "arbitrary", command: `srun -n3 -m arbitrary -w node2,node1,node2 "$SELF"`, size: 3, backend: "tcp"},
		{
			name:    "no scontrol",
			command: `srun -N2 env PATH=/nowhere VARFLOW_START_TIMEOUT=500ms "$SELF" | grep -v 'absent ranks: 1'`,
			failure: "if the node node1 is not named after its host, set VARFLOW_ADDR",
		},
	})
}
