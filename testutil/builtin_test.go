package testutil_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	_ "github.com/varflow/varflow/collective/mpi"
	"github.com/varflow/varflow/collective/tcp"
	"github.com/varflow/varflow/internal/base/race"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/testutil"
	"github.com/varflow/varflow/testutil/conformance"
)

// builtin runs the whole kit only at the tests' full size, and without the race detector. Otherwise it runs the short kit,
// at the given sizes.
func builtin(p testutil.Plugin, shortSizes ...int) testutil.Plugin {
	if race.Enabled || !testsize.Full() {
		p.Short, p.Sizes = true, shortSizes
	}
	return p
}

func TestLocal(t *testing.T) {
	testutil.TestBackend(t, builtin(testutil.Plugin{Open: local.Open}, 1, 2, 5))
}

func TestShmAndTCP(t *testing.T) {
	for _, name := range []string{"shm", "tcp"} {
		if !collective.Available(name) {
			continue
		}
		t.Run(name, func(t *testing.T) { testutil.TestBackend(t, builtin(testutil.Plugin{Name: name}, 3)) })
		t.Run(name+" in processes", func(t *testing.T) {
			if race.Enabled || !testsize.Full() {
				t.Skip("it runs only with VARFLOW_TEST_FULL, and not under the race detector, which cannot see across processes")
			}
			testutil.TestBackend(t, testutil.Plugin{Name: name, Sizes: []int{2, 3}, Processes: true, Options: conformance.Options{Short: true}})
		})
	}
}

func TestTLS(t *testing.T) {
	open := func(ctx context.Context, job backend.Job) (backend.Backend, error) {
		job.Secret, job.TLS = "a secret", true
		return tcp.Open(ctx, job)
	}
	testutil.TestBackend(t, testutil.Plugin{Open: open, Sizes: []int{2}, Options: conformance.Options{Short: true}})
}

func TestMPI(t *testing.T) {
	if ranktest.Role() != "" {
		testutil.TestBackend(t, testutil.Plugin{Name: "mpi", Options: conformance.Options{Short: true, CannotSurviveLoss: true}})
		return
	}
	if race.Enabled {
		t.Skip("the race detector cannot see into MPI, and the tests of package collective cover the rest")
	}
	ranktest.EachMPI(t, func(t *testing.T, _ string, mpirun func(int, ...string) []string) {
		ranks := testsize.Choose(2, 3) // More ranks than cores make MPI slow.
		output := ranktest.Start(t, "test", nil, mpirun(ranks, "-test.run=^TestMPI$", "-test.v")...).Succeed()
		require.Regexp(t, `--- PASS: TestMPI/\dranks/stack/kvstore`, output)
		require.Contains(t, output, "the back end cannot survive a lost rank")

		inOrder := mpirun(3, "-test.run=^TestMPI$//collectives/rankorder", "-test.v")
		output = ranktest.Start(t, "test", []string{"VARFLOW_RANK_ORDER=1"}, inOrder...).Succeed()
		require.Contains(t, output, "--- PASS: TestMPI/3ranks/collectives/rankorder")
	})
}

func BenchmarkLocal(b *testing.B) {
	testutil.BenchmarkBackend(b, testutil.Plugin{Open: local.Open, Sizes: []int{2}})
}
