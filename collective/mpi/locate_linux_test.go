package mpi

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

func TestTheLaunchersLibraryComesFirst(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, file := range []string{
		"ompi/lib64/libmpi.so.40", "mpich/lib/libmpi.so.12", "intel/lib/release/libmpi.so.12", "intel/lib/debug/libmpi.so.12",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, file)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, file), nil, 0o600))
	}

	// A ~ stands for root.
	for _, c := range []struct{ environment, ancestors, want string }{
		{"", "", "libmpi.so.40"},
		{"LD_LIBRARY_PATH=:lib:~/mpich/lib:~/ompi/lib64", "", "~/mpich/lib/libmpi.so.12"},
		{"VARFLOW_MPI_LIBRARY=mine.so PMI_RANK=0", "~/mpich/bin/hydra_pmi_proxy", "mine.so"},

		{"OMPI_COMM_WORLD_RANK=0 LD_LIBRARY_PATH=~/mpich/lib", "/usr/bin/orterun", "libmpi.so.40"},
		{"OMPI_COMM_WORLD_RANK=0", "/usr/bin/dash ~/ompi/bin/orted", "~/ompi/lib64/libmpi.so.40"},
		{"OMPI_COMM_WORLD_RANK=0 OMPI_LIBDIR_LOC=~/ompi/lib64", "~/prrte/bin/prte", "~/ompi/lib64/libmpi.so.40"},
		{"PRTE_LAUNCHED=1 PMIX_RANK=0 PMI_RANK=0", "~/ompi/bin/prte", "~/ompi/lib64/libmpi.so.40"},

		{"PMI_RANK=0", "~/mpich/bin/hydra_pmi_proxy", "~/mpich/lib/libmpi.so.12"},
		{"PRTE_LAUNCHED=1 PMI_RANK=0 MPI_LOCALRANKID=0", "~/mpich/bin/hydra_pmi_proxy ~/ompi/bin/prte", "~/mpich/lib/libmpi.so.12"},
		{"PMI_PORT=host:1 PMI_ID=0", "~/mpich/bin/hydra_pmi_proxy", "~/mpich/lib/libmpi.so.12"},
		{"PMI_RANK=0 LD_LIBRARY_PATH=~/mpich/lib", "/usr/bin/hydra_pmi_proxy", "libmpich.so.12"},
		{"PMI_RANK=0 LD_LIBRARY_PATH=~/mpich/lib", "~/intel/bin/hydra_pmi_proxy", "~/intel/lib/release/libmpi.so.12"},
		{"PMI_RANK=0 LD_LIBRARY_PATH=~/mpich/lib:~/intel/lib/debug", "~/intel/bin/hydra_pmi_proxy", "~/intel/lib/debug/libmpi.so.12"},

		{"PMI_RANK=0 LD_LIBRARY_PATH=~/ompi/lib64:~/mpich/lib", "/usr/sbin/slurmstepd", "~/mpich/lib/libmpi.so.12"},
		{"PMIX_RANK=0 LD_LIBRARY_PATH=~/mpich/lib:~/ompi/lib64", "/usr/sbin/slurmstepd", "~/ompi/lib64/libmpi.so.40"},
		{"PMIX_RANK=0 PMI_RANK=0 PMI_SIZE=1 PMI_JOBID=1.0 SLURM_JOB_ID=2 SLURM_STEP_ID=0 SLURM_NTASKS=2", "", "libmpi.so.40"},
		{"VARFLOW_MPI_LIBRARY= PMI_RANK=0", "", "libmpich.so.12"},
		{"PMIX_RANK=0 LD_LIBRARY_PATH=~/intel/lib/release I_MPI_PMI_LIBRARY=libpmix.so", "", "~/intel/lib/release/libmpi.so.12"},
	} {
		variables := map[string]string{}
		for assignment := range strings.FieldsSeq(c.environment) {
			name, value, _ := strings.Cut(assignment, "=")
			variables[name] = strings.ReplaceAll(value, "~", root)
		}
		var ancestors []string
		for program := range strings.FieldsSeq(c.ancestors) {
			ancestors = append(ancestors, strings.ReplaceAll(program, "~", root))
		}
		got := candidates(func(name string) string { return variables[name] }, ancestors)
		require.Equal(t, strings.ReplaceAll(c.want, "~", root), got[0], c)
		require.True(t, len(got) == 1 || got[len(got)-1] == "libmpi_abi.so.1", got)
	}
}

func TestALibraryOnTheSearchPathWinsOverTheSystemsOfAnotherName(t *testing.T) {
	library := compile(t, "fake.c", "libmpi.so.12", `-DVERSION="MPICH Version: 5.0"`)
	env := []string{"PMI_RANK=0", "LD_LIBRARY_PATH=" + filepath.Dir(library)}
	require.Contains(t, ranktest.Start(t, "library", env, ranktest.Self(t)).Succeed(), library)
}

func TestOnlyAnMPICHThatNeedsPMIxSpeaksIt(t *testing.T) {
	noVariables := func(string) string { return "" }
	pmix := compile(t, "fake.c", "libpmix.so.2", `-DVERSION=""`, "-Wl,-soname,libpmix.so.2")
	require.False(t, speaksPMIx(noVariables, pmix))
	require.True(t, speaksPMIx(noVariables, compile(t, "fake.c", "libmpi.so.12", `-DVERSION=""`, "-Wl,--no-as-needed", pmix)))
}
