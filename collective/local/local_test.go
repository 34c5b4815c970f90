package local_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/collective"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// This test binary does not import the mpi back end.
func TestAJobUnderMPINeverRunsAloneInSilence(t *testing.T) {
	t.Setenv("OMPI_COMM_WORLD_RANK", "0")
	t.Setenv("OMPI_COMM_WORLD_SIZE", "2")
	_, err := collective.Init(t.Context(), collective.Config{})
	require.ErrorContains(t, err, `import _ "github.com/varflow/varflow/collective/mpi"`)
}
