package staging_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/tensor"
)

func TestScanShowsInOrderWhatOverwriteHasWritten(t *testing.T) {
	d, other := mockdevice.Open(t), mockdevice.Open(t)
	buffers := []tensor.Buffer{
		tensor.NewBuffer(tensor.F32, 3), {}, d.Empty(tensor.F16, staging.PieceBytes/2+5).Buffer(), d.Empty(tensor.F32, 0).Buffer(),
		other.Empty(tensor.U8, 7).Buffer(), tensor.NewBuffer(tensor.U8, staging.PieceBytes+1),
	}
	for range 200 {
		buffers = append(buffers, d.Empty(tensor.I64, 9).Buffer())
	}
	size := 0
	for _, b := range buffers {
		size += staging.Size(b)
	}
	want := tensortest.Noise(1, tensor.U8, size).Buffer().Bytes()

	rest := want
	require.NoError(t, staging.Overwrite(t.Context(), buffers, func(_, _ int, piece []byte) error {
		rest = rest[copy(piece, rest):]
		return nil
	}))
	var got []byte
	seen := make([]int, len(buffers))
	require.NoError(t, staging.Scan(t.Context(), buffers, func(i, offset int, piece []byte) error {
		assert.Equal(t, seen[i], offset)
		assert.Equal(t, i != 2, len(piece) == staging.Size(buffers[i]), "only the large device buffer is cut")
		seen[i] += len(piece)
		got = append(got, piece...)
		return nil
	}))
	assert.Equal(t, want, got)
	assert.Equal(t, 4, d.Mock.Counts().Events)
}

func TestScanShowsNothingOfACopyThatHasFailed(t *testing.T) {
	d, cause := mockdevice.Open(t), errors.New("a fault")
	buffers := []tensor.Buffer{d.Empty(tensor.U8, 5).Buffer()}
	d.Mock.FailNext(cause)
	assert.ErrorIs(t, staging.Scan(t.Context(), buffers, func(int, int, []byte) error { return errors.New("shown") }), cause)
	d.Mock.FailNext(cause)
	assert.ErrorIs(t, staging.Overwrite(t.Context(), buffers, func(int, int, []byte) error { return nil }), cause)
}
