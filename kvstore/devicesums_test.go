package kvstore

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/tensor"
)

func TestADeviceThatHadNoRoomForASumIsSeldomAskedForAsMuchAgain(t *testing.T) {
	const unit = 64 << 10
	d := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 3 * unit})
	large, small := d.Empty(tensor.U8, 2*unit).Buffer(), d.Empty(tensor.U8, unit).Buffer()
	var sums deviceSums
	first := sums.take(large)
	require.True(t, first.OnDevice())
	require.False(t, sums.take(large).OnDevice())
	staging.Release(first)

	smaller := sums.take(small)
	assert.True(t, smaller.OnDevice())
	staging.Release(smaller)
	for range skipsBetweenRetries {
		require.False(t, sums.take(large).OnDevice())
	}
	assert.True(t, sums.take(large).OnDevice())
}
