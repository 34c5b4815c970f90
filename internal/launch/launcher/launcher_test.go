package launcher

import (
	"io/fs"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/launch/meetplan"
)

// testFiles are those of a pod of a JobSet, and of three tasks of Slurm's job 9.
var testFiles = map[string]string{
	"/etc/hosts": "# set-w-0-1.comment\n127.0.0.1\tlocalhost\n10.0.0.7\tset-w-0-1.set.ns.svc.cluster.local\tset-w-0-1\n",

	"/proc/10/cmdline": "slurmstepd: [9.batch]\x00",
	"/proc/11/status":  "Name:\tslurm_script\nPPid:\t10\n",
	"/proc/12/cmdline": "/usr/bin/bash\x00-i\x00",
	"/proc/13/cmdline": "/usr/bin/bash\x00train.sh\x00",
}

// detectIn takes settings with spaces between them. A later one wins, and ~ stands for a space in a value.
func detectIn(settings string) (Place, error) {
	values := map[string]string{}
	for setting := range strings.FieldsSeq(settings) {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = strings.ReplaceAll(value, "~", " ")
	}
	return detect(&environment{
		getenv: func(name string) string { return values[name] },
		readFile: func(path string) ([]byte, error) {
			if text, ok := testFiles[path]; ok {
				return []byte(text), nil
			}
			return nil, fs.ErrNotExist
		},
	})
}

const (
	inStep  = " SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_LOCALID=1 SLURM_STEP_NODELIST=n[01-04,07] SLURM_JOB_ID=9 SLURM_STEP_ID=0 "
	inBatch = " SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_JOB_ID=9 SLURM_JOB_NODELIST=n01 SLURM_JOB_NUM_NODES=1 SLURM_TASK_PID=11 "
)

type summary struct {
	launcher              string
	rank, size, localRank int
	address, job          string
	mpi                   bool
}

func TestDetect(t *testing.T) {
	alone := summary{size: 1}
	step := summary{Slurm, 5, 8, 1, "n01:27629", "9.0", false}
	mpiStep := summary{Slurm, 5, 8, 1, "n01:27629", "9.0", true}
	for _, c := range []struct {
		settings string
		want     summary
	}{
		{"", alone},
		{"VARFLOW_SIZE=1 WORLD_SIZE=large RANK=~", alone},
		{"VARFLOW_RANK=1 VARFLOW_SIZE=2 RANK=0 WORLD_SIZE=9" + inStep, summary{Varflow, 1, 2, -1, "", "", false}},
		{"VARFLOW_RANK=~1 VARFLOW_SIZE=2~", summary{Varflow, 1, 2, -1, "", "", false}},

		{"RANK=2 WORLD_SIZE=4 LOCAL_RANK=0 MASTER_ADDR=::1 MASTER_PORT=29500" + inStep, summary{Torchrun, 2, 4, 0, "[::1]:29501", "", false}},
		{"RANK=2 WORLD_SIZE=4 MASTER_ADDR=~[::1] MASTER_PORT=29500~", summary{Torchrun, 2, 4, -1, "[::1]:29501", "", false}},
		{"RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=02 MASTER_ADDR=far TORCHELASTIC_RUN_ID=r", summary{Torchrun, 1, 2, -1, "127.0.0.1:29517", "r", false}},

		{"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=1 PMIX_RANK=1" + inStep, summary{OpenMPI, 1, 3, 1, "", "", true}},
		{"PMI_RANK=1 PMI_SIZE=3 MPI_LOCALRANKID=0 HOROVOD_RANK=0 HOROVOD_SIZE=9" + inStep, summary{MPICH, 1, 3, 0, "", "", true}},
		{"PMI_ID=1 PMI_PORT=h:1 MPI_LOCALRANKID=1" + inStep, summary{MPICH, 1, 0, 1, "", "", true}},
		{"PMIX_RANK=1", summary{PMIx, 1, 0, -1, "", "", true}},
		{"PMIX_RANK=0", summary{PMIx, 0, 0, -1, "", "", true}},
		{inStep + "SLURM_STEP_ID=4294967290 PMI_RANK=1 PMI_SIZE=2", summary{Slurm, 1, 2, -1, "n01:24737", "9.4294967290", true}},
		{"PMIX_RANK=1 VARFLOW_SIZE=2", summary{PMIx, 1, 2, -1, "", "", true}},
		{"PMIX_RANK=1 PMIX_NAMESPACE=prterun-login-203@1" + inStep, summary{PMIx, 1, 0, -1, "", "", true}},
		{"PMIX_RANK=1 PMIX_NAMESPACE=prterun-login-203@1" + inBatch, summary{PMIx, 1, 0, -1, "", "", true}},
		{"MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2", summary{MVAPICH, 1, 2, -1, "", "", true}},
		{"PALS_RANKID=3 PALS_LOCAL_RANKID=1", summary{PALS, 3, 0, 1, "", "", true}},
		{"FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2" + inStep, summary{Flux, 1, 2, -1, "", "", false}},

		{"HOROVOD_RANK=1 HOROVOD_SIZE=2", summary{Horovod, 1, 2, -1, "", "", false}},
		{"HOROVOD_RANK=1 HOROVOD_SIZE=2 HOROVOD_LOCAL_SIZE=2 HOROVOD_GLOO_RENDEZVOUS_PORT=9.0", summary{Horovod, 1, 2, -1, "127.0.0.1:27629", "9.0", false}},
		{"HOROVOD_RANK=0 HOROVOD_SIZE=2 SLURM_NTASKS=2" + inBatch, summary{Horovod, 0, 2, -1, "", "", false}},
		{"HOROVOD_RANK=5 HOROVOD_SIZE=8" + inStep, step},

		{"JOB_COMPLETION_INDEX=12 VARFLOW_SIZE=16 HOSTNAME=train-12", summary{Kubernetes, 12, 16, -1, "train-0.train:29517", "train", false}},
		{"JOB_COMPLETION_INDEX=1 VARFLOW_SIZE=2 HOSTNAME=a-1.b.ns.svc", summary{Kubernetes, 1, 2, -1, "a-0.b.ns.svc:29517", "a", false}},
		{
			"JOB_COMPLETION_INDEX=1 VARFLOW_SIZE=2 HOSTNAME=set-w-0-1",
			summary{Kubernetes, 1, 2, -1, "set-w-0-0.set.ns.svc.cluster.local:29517", "set-w-0", false},
		},

		{inStep, step},
		{inStep + "WORLD_SIZE=16 VARFLOW_SIZE=16", step},
		{inStep + "SLURM_NTASKS=32 SLURM_STEP_NUM_TASKS=8", step},
		{inStep + "PMIX_RANK=5", mpiStep},
		{inStep + "PMIX_RANK=5 PMIX_NAMESPACE=slurm.pmix.9.0", mpiStep},
		{inStep + "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.8.0", step},
		{inStep + "PMI_RANK=5 PMI_SIZE=8 PMI_JOBID=9.0", summary{Slurm, 5, 8, -1, "n01:27629", "9.0", true}},
		{inStep + "PMI_RANK=0 PMI_SIZE=1 PMI_JOBID=8.0", step},
		{inStep + "SLURM_STEP_ID=4294967290 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", alone},
		{inStep + "SLURM_PTY_PORT=1 SLURM_TASK_PID=12", alone},
		{inStep + "SLURM_PTY_PORT=1 SLURM_TASK_PID=13", step},
		{inBatch, alone},
		{inBatch + "SLURM_STEP_NODELIST=m1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 PMI_RANK=0 PMI_SIZE=4 PMI_JOBID=8.0", alone},
		{inBatch + "SLURM_NTASKS=1", summary{Slurm, 0, 1, 0, "", "", false}},
		{"SLURM_PROCID=1 SLURM_NTASKS=2", summary{Slurm, 1, 2, -1, "", "", false}},
	} {
		p, err := detectIn(c.settings)
		require.NoError(t, err, c.settings)
		assert.Equal(t, c.want, summary{p.Launcher, p.Rank, p.Size, p.LocalRank, p.Address, p.Job, p.MPI}, c.settings)
		assert.NoError(t, p.Obstacle, c.settings)
	}
}

func TestABadEnvironmentIsNamed(t *testing.T) {
	for settings, want := range map[string]string{
		"JOB_COMPLETION_INDEX=0":                "VARFLOW_SIZE is not",
		"RANK=1":                                "WORLD_SIZE is not",
		"HOROVOD_RANK=1":                        "HOROVOD_SIZE is not",
		"SLURM_PROCID=1":                        "SLURM_NTASKS is not",
		"VARFLOW_SIZE=2":                        "VARFLOW_SIZE is 2, but VARFLOW_RANK is not set",
		"VARFLOW_SIZE=two":                      `VARFLOW_SIZE is "two"`,
		"WORLD_SIZE=~2" + inBatch:               "WORLD_SIZE is 2, but RANK is not set",
		"HOROVOD_SIZE=2":                        "HOROVOD_RANK is not set",
		"OMPI_COMM_WORLD_SIZE=2":                "OMPI_COMM_WORLD_RANK is not set",
		"PMI_SIZE=2":                            "PMI_RANK is not set",
		"PMIX_RANK=-1":                          `PMIX_RANK is "-1"`,
		"RANK=4 WORLD_SIZE=4":                   `RANK is "4": want a number from 0 to 3`,
		"RANK=0 WORLD_SIZE=many":                `WORLD_SIZE is "many"`,
		"RANK=0 WORLD_SIZE=2 MASTER_PORT=70000": "MASTER_PORT",
		inStep + "SLURM_STEP_NODELIST=n[":       "want a list of hosts",
	} {
		_, err := detectIn(settings)
		assert.ErrorContains(t, err, want)
	}
}

func TestABatchScriptOfALargerJobNeedsSrun(t *testing.T) {
	for _, settings := range []string{"SLURM_NTASKS=4", "SLURM_JOB_NUM_NODES=2", "SLURM_NTASKS_PER_NODE=2"} {
		p, err := detectIn(inBatch + settings)
		require.NoError(t, err, "varflow doctor still works there")
		assert.ErrorIs(t, p.Obstacle, ErrNotInStep, settings)
	}
}

func TestAGroupOfOneThatMaySurpriseIsWarnedOf(t *testing.T) {
	for settings, want := range map[string]string{
		"SLURM_NTASKS=4":                             "start it with srun to use the 4 tasks",
		"SLURM_JOB_NUM_NODES=2":                      "start it with srun to use the 2 tasks",
		inBatch + " SLURM_NTASKS=1 SLURM_HET_SIZE=2": "all components",

		"RANK=0 WORLD_SIZE=1" + inStep:                                "WORLD_SIZE is 1.*unset it and RANK to join the other ranks of Slurm",
		"RANK=0 WORLD_SIZE=1 PMIX_RANK=1":                             "other ranks of PMIx",
		"RANK=0 WORLD_SIZE=1 PMI_PORT=h:1 PMI_ID=0 MPI_LOCALNRANKS=2": "other ranks of MPICH",
		"RANK=0 WORLD_SIZE=1 HOROVOD_RANK=1 HOROVOD_SIZE=4":           "other ranks of Horovod",
		"VARFLOW_RANK=0 VARFLOW_SIZE=1" + inStep:                      "VARFLOW_SIZE is 1.*other ranks of Slurm",

		"RANK=0 WORLD_SIZE=1 PMI_RANK=0 PMI_SIZE=1": "^$",
		inBatch: "^$",
	} {
		p, err := detectIn(settings)
		require.NoError(t, err)
		assert.Regexp(t, want, p.Warning)
	}
}

func TestTheHubOfAStepIsTheFirstTaskOfItsFirstNode(t *testing.T) {
	for settings, want := range map[string]meetplan.Role{
		"SLURMD_NODENAME=n01 SLURM_LOCALID=0":                        meetplan.Hub,
		"SLURMD_NODENAME=n01":                                        meetplan.Guest,
		"SLURMD_NODENAME=n02 SLURM_LOCALID=0 SLURM_PROCID=0":         meetplan.Guest,
		"SLURMD_NODENAME=n01 SLURM_LOCALID=0 SLURM_STEP_NUM_NODES=1": meetplan.ByRank,
		"": meetplan.ByRank,
	} {
		p, err := detectIn(inStep + settings)
		require.NoError(t, err)
		assert.Equal(t, want, p.Plan.Role, settings)
	}
}

func TestFirstHost(t *testing.T) {
	for list, want := range map[string]string{"a": "a", "a-1,b[2-3]": "a-1", "n[007,9],m": "n007", "r[1-2]n[03-04].lan": "r1n03.lan"} {
		got, err := firstHost(list)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func FuzzFirstHost(f *testing.F) {
	f.Add("n[01-04,07],m")
	f.Fuzz(func(t *testing.T, list string) {
		if host, err := firstHost(list); err == nil {
			require.Regexp(t, `^[\w.-]+$`, host)
		}
	})
}

func FuzzDetect(f *testing.F) {
	for _, settings := range []string{inStep, inBatch, "PMIX_RANK=1", "RANK=1 WORLD_SIZE=2 MASTER_ADDR=a", "HOROVOD_RANK=5 HOROVOD_SIZE=8" + inStep} {
		f.Add(settings)
	}
	f.Fuzz(func(t *testing.T, settings string) {
		p, err := detectIn(settings)
		if err != nil {
			return
		}
		require.GreaterOrEqual(t, p.Rank, 0)
		require.Less(t, p.Rank, max(p.Size, p.MinSize))
		require.True(t, p.Size > 0 || p.MPI, "only MPI can make up for a missing size")
	})
}

func FuzzDomainOf(f *testing.F) {
	f.Add("set-w-0-1", testFiles["/etc/hosts"])
	f.Fuzz(func(t *testing.T, pod, hosts string) {
		if domain := domainOf(pod, hosts); domain != "" {
			require.Contains(t, hosts, pod+"."+domain)
			require.Equal(t, []string{domain}, strings.Fields(domain))
		}
	})
}

func FuzzNodeAddresses(f *testing.F) {
	f.Add("NodeName=a1 Arch=x86_64\n   NodeAddr=10.77.0.1 NodeHostName=n01 Version=22.05.8\n")
	f.Fuzz(func(t *testing.T, description string) {
		for _, address := range nodeAddresses("a1", description) {
			require.Contains(t, description, "NodeAddr="+address)
			_, _, err := net.SplitHostPort(net.JoinHostPort(address, "1"))
			require.NoError(t, err)
		}
	})
}

func FuzzParentOf(f *testing.F) {
	const status = "Name:\tPPid: 1\nPid:\t12\nPPid:\t7\nTracerPid:\t0\n"
	require.Equal(f, "7", ParentOf(status))
	f.Add(status)
	f.Fuzz(func(t *testing.T, status string) { require.Regexp(t, `^\d*$`, ParentOf(status)) })
}
