package device_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestReplayingIsCallingAgain(t *testing.T) {
	ctx, d := t.Context(), mockdevice.Open(t)
	e, q := startEngine(t), newQueue(t, d)
	host, x := tensor.Wrap([]uint8{1, 2}), d.Empty(tensor.U8, 2)
	graph, err := e.Record(ctx, func(ctx context.Context) error {
		device.Copy(ctx, e, x, host)
		q.Push(ctx, e, "kernel", launchOf(d, x, increment), vars.Write(x))
		device.Copy(ctx, e, host, x)
		return nil
	})
	require.NoError(t, err)
	assert.Zero(t, d.Stats().InUse, "recording runs nothing")

	for range 3 {
		graph.Replay(ctx)
	}
	require.NoError(t, e.Wait(ctx, host))
	assert.Equal(t, []uint8{4, 5}, tensor.Data[uint8](host))
}
