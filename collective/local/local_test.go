package local_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// This test binary does not import the mpi back end.
func TestAJobUnderMPINeverRunsAloneInSilence(t *testing.T) {
	t.Setenv("OMPI_COMM_WORLD_RANK", "0")
	t.Setenv("OMPI_COMM_WORLD_SIZE", "2")
	_, err := collective.Init(t.Context(), collective.Config{})
	require.ErrorContains(t, err, `import _ "github.com/varflow/varflow/collective/mpi"`)
}

func TestASplitThatFailsOnOneRankLeavesNobodyWaiting(t *testing.T) {
	ranks := local.New(2)
	early, err := ranks[0].Split(t.Context(), []int{0, 1})
	require.NoError(t, err)
	ranks[0].Abort(backend.ErrAborted)

	_, err = ranks[1].Split(t.Context(), []int{0, 1})
	require.ErrorIs(t, err, backend.ErrAborted)
	err = early.Exchange(t.Context(), nil, []backend.Message{{Peer: 1, Data: make([]byte, 1)}})
	require.ErrorIs(t, err, backend.ErrRankLost)
}
