package opencl_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/opencltest"
	"github.com/varflow/varflow/tensor"
)

func TestTheExampleDoubles(t *testing.T) {
	opencltest.Need(t)
	e, err := engine.New(engine.Config{})
	require.NoError(t, err)
	defer e.Close(t.Context())
	x := tensor.Wrap([]float32{1, 2, 3})
	require.NoError(t, double(t.Context(), e, x))
	require.Equal(t, []float32{2, 4, 6}, tensor.Data[float32](x))
}
