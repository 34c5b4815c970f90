package mpi

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/testsupport/emulator"
	"github.com/varflow/varflow/internal/testsupport/mpitest"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// roles are what this binary does when a test starts it as a rank.
var roles = map[string]func() error{
	"library": printLibrary,
	"signals": checkSignals,
	"caches":  printCaches,
	"outlive": outliveRankZero,
}

func TestMain(m *testing.M) {
	if ranktest.Role() == "" {
		os.Exit(m.Run())
	}
	if err := roles[ranktest.Role()](); err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
	// Under the race detector, a return from here would run C's exit handlers, which a real program does not.
	syscall.Exit(0)
}

func join() (*collective.Group, error) {
	return collective.Init(context.Background(), collective.Config{Strict: true, Backend: "mpi"})
}

func printLibrary() error {
	library, err := describe()
	fmt.Println("library:", library.Path)
	return err
}

// compile builds a file of testdata into a library with a name, and returns its path.
func compile(t *testing.T, source, name string, flags ...string) string {
	emulator.Skip(t, "gcc builds libraries for another processor")
	if _, err := exec.LookPath("gcc"); err != nil {
		require.Empty(t, os.Getenv("VARFLOW_TEST_MPI"), err)
		t.Skipf("this needs gcc: %v", err)
	}
	path := filepath.Join(t.TempDir(), name)
	args := slices.Concat([]string{"-shared", "-fPIC", "-o", path, filepath.Join("testdata", source)}, flags)
	output, err := exec.CommandContext(t.Context(), "gcc", args...).CombinedOutput()
	require.NoError(t, err, string(output))
	return path
}

// libraries has the path of each installation's library, by its pattern. To find one takes a whole job.
var libraries sync.Map

func libraryOf(t *testing.T, mpi mpitest.Installation) string {
	if library, ok := libraries.Load(mpi.Library); ok {
		return library.(string)
	}
	line := ranktest.Start(t, "library", nil, mpi.Command(1)...).Succeed()
	_, library, _ := strings.Cut(strings.TrimSpace(line), "library: ")
	libraries.Store(mpi.Library, library)
	return library
}

// wrap returns the assignment that puts a file of testdata in front of an installation's library.
func wrap(t *testing.T, source string, mpi mpitest.Installation) string {
	library := libraryOf(t, mpi)
	wrapper := compile(t, source, "wrapper.so", "-Wl,--no-as-needed", library, "-Wl,-rpath,"+filepath.Dir(library), "-ldl")
	return "VARFLOW_MPI_LIBRARY=" + wrapper
}
