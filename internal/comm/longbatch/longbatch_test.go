package longbatch_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/internal/comm/longbatch"
)

// The conformance kit's scale/batches checks the deliveries.
func TestAFailingLaneStopsTheOthersAndKeepsItsCause(t *testing.T) {
	ranks := local.New(3)
	var recvs []backend.Message
	for i := range 1000 {
		recvs = append(recvs, backend.Message{Peer: 1 + i%2, Data: make([]byte, 1)})
	}
	assert.True(t, longbatch.IsLong(nil, recvs, 3))
	assert.NoError(t, ranks[2].Close(backend.Lost(2, io.EOF)))

	err := longbatch.Exchange(t.Context(), ranks[0], nil, recvs) // Rank 1 never sends.
	assert.ErrorIs(t, err, backend.ErrRankLost)
}
