package launcher

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func detect(environment string) (Place, error) {
	values := map[string]string{}
	for setting := range strings.FieldsSeq(environment) {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	return Detect(func(name string) string { return values[name] })
}

func TestDetect(t *testing.T) {
	const slurm = " SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_LOCALID=1 SLURM_STEP_NODELIST=n[01-04,07] SLURM_JOB_ID=9 SLURM_STEP_ID=0"
	for environment, want := range map[string]Place{
		"":               {Size: 1},
		"VARFLOW_SIZE=4": {Size: 1},
		"VARFLOW_RANK=1 VARFLOW_SIZE=2 RANK=0 WORLD_SIZE=9" + slurm:                          {Varflow, 1, 2, -1, "", "", false},
		"RANK=2 WORLD_SIZE=4 LOCAL_RANK=0 MASTER_ADDR=::1 MASTER_PORT=29500" + slurm:         {Torchrun, 2, 4, 0, "[::1]:29501", "", false},
		"RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=far TORCHELASTIC_RUN_ID=r":       {Torchrun, 1, 2, -1, "127.0.0.1:29517", "r", false},
		"OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=1" + slurm: {OpenMPI, 1, 3, 1, "", "", true},
		"PMI_RANK=1 PMI_SIZE=3 MPI_LOCALRANKID=0" + slurm:                                    {MPICH, 1, 3, 0, "", "", true},
		"JOB_COMPLETION_INDEX=12 VARFLOW_SIZE=16 HOSTNAME=train-12":                          {Kubernetes, 12, 16, -1, "train-0.train:29517", "train", false},
		slurm:                           {Slurm, 5, 8, 1, "n01:27629", "9.0", false},
		"PMIX_RANK=5" + slurm:           {Slurm, 5, 8, 1, "n01:27629", "9.0", true},
		"PMI_RANK=5 PMI_SIZE=8" + slurm: {Slurm, 5, 8, -1, "n01:27629", "9.0", true},
	} {
		got, err := detect(environment)
		require.NoError(t, err)
		require.Equal(t, want, got, environment)
	}
}

func TestABadEnvironmentIsNamed(t *testing.T) {
	for environment, want := range map[string]string{
		"JOB_COMPLETION_INDEX=0":                "VARFLOW_SIZE is not",
		"RANK=1":                                "WORLD_SIZE is not",
		"RANK=4 WORLD_SIZE=4":                   `RANK is "4": want a number from 0 to 3`,
		"RANK=0 WORLD_SIZE=many":                `WORLD_SIZE is "many"`,
		"RANK=0 WORLD_SIZE=2 MASTER_PORT=70000": "MASTER_PORT",
		"SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_STEP_NODELIST=n[": "want a list of hosts",
	} {
		_, err := detect(environment)
		require.ErrorContains(t, err, want)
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
