package modelstore_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestAnAnomalyThatWasLoadedNamesTheLoad(t *testing.T) {
	ctx := t.Context()
	e, err := engine.New(engine.Config{DetectAnomalies: true})
	require.NoError(t, err)
	defer e.Close(ctx)
	saved := map[string]*tensor.Tensor{"w": tensor.Wrap([]float64{math.NaN()})}
	path, err := modelstore.Save(t.TempDir(), &modelstore.Checkpoint{Tensors: saved}, 1)
	require.NoError(t, err)

	w, y := tensor.New[float64](1), tensor.New[float64](1)
	modelstore.LoadInto(ctx, e, path, map[string]*tensor.Tensor{"w": w})
	require.NoError(t, e.Wait(ctx, w))
	linalg.Copy(ctx, e, y, w)
	err = e.Wait(ctx, y)
	require.ErrorIs(t, err, vars.ErrNotFinite)
	assert.Regexp(t, `last written by op "load.*" at .*/anomaly_test.go:\d+`, err.Error())
}
