package mpitest

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/launch/launcher"
	"github.com/varflow/varflow/internal/testsupport/emulator"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// Installation is one library with its launcher, set to stay on this host.
type Installation struct {
	// Library is a pattern for the real path of the library, and Version for what varflow doctor says of it.
	Library, Version string
	// OpenMPI tells whether the library is Open MPI.
	OpenMPI bool
	// Command returns the command that starts n copies of the test binary.
	Command func(n int, args ...string) []string
}

// prefixed is an installation that is no part of the system. Its launcher is run by its full path.
type prefixed struct {
	name, variable string
	launcher       []string
	library        string
	version        string
	// byHand says that the library is not the launcher's first choice, and so is named in VARFLOW_MPI_LIBRARY.
	byHand bool
	// optional says that even VARFLOW_TEST_MPI does not demand it.
	optional bool
}

var (
	openMPILauncher = []string{"mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,sm"}
	mpichLauncher   = []string{"mpiexec", "-launcher", "fork", "-iface", "lo", "-genv", "UCX_TLS", "self,sm"}
	intelLauncher   = []string{"mpiexec", "-launcher", "fork", "-iface", "lo", "-genv", "I_MPI_FABRICS", "shm"}
)

var prefixedInstallations = []prefixed{
	{
		name: "Open MPI 5", variable: "VARFLOW_TEST_OPENMPI_PREFIX", launcher: openMPILauncher,
		library: "libmpi.so", version: `Open MPI v5\S+, with the Open MPI ABI`,
	},
	{
		name: "MPICH 5", variable: "VARFLOW_TEST_MPICH_PREFIX", launcher: mpichLauncher,
		library: "libmpi.so", version: `MPICH Version: 5\S+, with the MPICH ABI`,
	},
	{
		name: "standard ABI", variable: "VARFLOW_TEST_MPICH_PREFIX", launcher: mpichLauncher,
		library: "libmpi_abi.so", version: `MPICH Version: 5\S+, with the standard MPI ABI`, byHand: true,
	},
	{
		name: "Intel MPI", variable: "VARFLOW_TEST_INTELMPI_PREFIX", launcher: intelLauncher,
		library: "libmpi.so", version: `Intel\(R\) MPI Library .*, with the MPICH ABI`, optional: true,
	},
}

// Each runs a subtest for each installation, the system's and the others.
func Each(t *testing.T, test func(t *testing.T, mpi Installation)) {
	ranktest.EachMPI(t, func(t *testing.T, name string, mpirun func(int, ...string) []string) {
		mpi := Installation{Library: `/usr/\S+/libmpich\.so`, Version: `MPICH Version: \S+, with the MPICH ABI`, Command: mpirun}
		if name == launcher.OpenMPI {
			mpi = Installation{Library: `/usr/\S+/libmpi\.so`, Version: `Open MPI v\S+, with the Open MPI ABI`, OpenMPI: true, Command: mpirun}
		}
		test(t, mpi)
	})
	EachPrefixed(t, test)
}

// EachPrefixed runs a subtest for each installation that a variable names. One whose variable is not set is skipped,
// unless VARFLOW_TEST_MPI is set.
func EachPrefixed(t *testing.T, test func(t *testing.T, mpi Installation)) {
	for _, p := range prefixedInstallations {
		t.Run(p.name, func(t *testing.T) { test(t, p.find(t)) })
	}
}

func (p prefixed) find(t *testing.T) Installation {
	emulator.Skip(t, "the MPI libraries are for another processor")
	prefix := os.Getenv(p.variable)
	if prefix == "" {
		require.True(t, p.optional || os.Getenv("VARFLOW_TEST_MPI") == "", "VARFLOW_TEST_MPI is set, but %s is not", p.variable)
		t.Skipf("this needs %s: set %s to the directory that holds its bin and lib", p.name, p.variable)
	}
	library, err := filepath.EvalSymlinks(filepath.Join(prefix, "lib", p.library))
	require.NoError(t, err, p.variable)
	command := slices.Concat([]string{filepath.Join(prefix, "bin", p.launcher[0])}, p.launcher[1:])
	if p.byHand {
		// A test that names a library of its own, such as a wrapper around this one, wins.
		command = slices.Concat([]string{"sh", "-c", `VARFLOW_MPI_LIBRARY=${VARFLOW_MPI_LIBRARY:-$0} exec "$@"`, library}, command)
	}
	return Installation{
		Library: regexp.QuoteMeta(library), Version: p.version, OpenMPI: p.launcher[0] == "mpirun",
		Command: func(n int, args ...string) []string {
			return slices.Concat(command, []string{"-n", strconv.Itoa(n), ranktest.Self(t)}, args)
		},
	}
}
