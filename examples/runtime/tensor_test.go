package main

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/vars"
)

func TestAnEngineFindsTheOpThatOverflowsATensor(t *testing.T) {
	ctx := t.Context()
	e, err := engine.New(engine.Config{DetectAnomalies: true})
	require.NoError(t, err)
	r := &Runtime{engine: e}

	x := r.Load(ctx, "x", 2, 1, func(data []float32) error {
		data[0], data[1] = 1, math.MaxFloat32
		return nil
	})
	bias := r.Load(ctx, "bias", 1, 1, func(data []float32) error {
		data[0] = math.MaxFloat32
		return nil
	})
	err = e.Wait(ctx, x.Add(ctx, bias).ReLU(ctx))

	require.ErrorIs(t, err, vars.ErrNotFinite)
	assert.Regexp(t, `^op "add.*\+Inf in row 1 is not finite`, err.Error())
	assert.NoError(t, r.Close(ctx))
}
