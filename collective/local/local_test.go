package local_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMessagesOnALaneKeepTheirOrder(t *testing.T) {
	ends := local.New(2)
	var sends, recvs []backend.Message
	for i, size := range []int{0, 5000, 1, 96, 97, 0, 3, 5000, 5000, 2} {
		sends = append(sends, backend.Message{Peer: 1, Data: bytes.Repeat([]byte{byte(i)}, size)})
		recvs = append(recvs, backend.Message{Peer: 0, Data: make([]byte, size)})
	}
	var sent callback.Future
	callback.Go(sent.Done, func() error { return ends[0].Exchange(t.Context(), sends, nil) })
	require.NoError(t, ends[1].Exchange(t.Context(), nil, recvs))
	require.NoError(t, sent.Wait(t.Context()))
	for i := range sends {
		require.Equal(t, sends[i].Data, recvs[i].Data)
	}
}

// This test binary does not import the mpi back end.
func TestAJobUnderMPINeverRunsAloneInSilence(t *testing.T) {
	t.Setenv("OMPI_COMM_WORLD_RANK", "0")
	t.Setenv("OMPI_COMM_WORLD_SIZE", "2")
	_, err := collective.Init(t.Context(), collective.Config{})
	require.ErrorContains(t, err, `import _ "github.com/varflow/varflow/collective/mpi"`)
}
