package device_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestAnAnomalyOnADeviceIsFound(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, err := engine.New(engine.Config{Workers: 1, DetectAnomalies: true})
	require.NoError(t, err)
	defer e.Close(ctx)
	q := newQueue(t, d)

	const columns = staging.PieceBytes / 4 // so that the second row is in a later piece
	x, host := d.Empty(tensor.F32, 2, columns), tensor.New[float32](2, columns)
	assert.NoError(t, x.CheckFinite(ctx), "memory that has not been taken has no value")
	device.Copy(ctx, e, x, host)
	require.NoError(t, e.Wait(ctx, x))

	q.Push(ctx, e, "divide", launchOf(d, x, func(data []byte) error {
		tensor.Elements[float32](tensor.BufferOfBytes(tensor.F32, data))[columns+7] = float32(math.Inf(1))
		return nil
	}), vars.Write(x))
	err = e.Wait(ctx, x)
	require.ErrorIs(t, err, vars.ErrNotFinite)
	assert.Regexp(t, `^op "divide" \(.*/anomaly_test.go:\d+\): wrote .*: \+Inf at \[1 7\] of float32\[2 \d+\] on \S+ is not finite$`, err.Error())

	e.Clear(ctx, x)
	device.Copy(ctx, e, x.Slice(0, 1), host.Slice(0, 1))
	assert.NoError(t, e.Wait(ctx, x))
	device.Copy(ctx, e, host, x)
	assert.Regexp(t, `/anomaly_test.go:\d+\): wrote .* earlier: `, e.Wait(ctx, host).Error())
}
