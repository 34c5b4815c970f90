package linalg_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func TestReplayingIsCallingAgain(t *testing.T) {
	run := func(replays bool) []string {
		ctx := t.Context()
		e, err := engine.New(engine.Config{}) // not Checked, which would put the line of a push into its error
		require.NoError(t, err)
		defer e.Close(ctx)
		input, x, y := tensor.Wrap([]float32{1, 2, 3, 4}, 2, 2), tensor.New[float32](2, 2), tensor.New[float32](2, 2)
		row, total, misfit := tensor.New[float32](2), tensor.New[float32](2), tensor.New[float32](3)
		step := replaytest.RecordIf(t, replays, e, func(ctx context.Context) {
			linalg.Copy(ctx, e, x, input)
			linalg.MatMul(ctx, e, y, x, input)
			linalg.Gemm(ctx, e, y, blas.Trans, blas.NoTrans, 0.5, x, x, 2)
			linalg.Fill(ctx, e, row, 3)
			linalg.AddRow(ctx, e, y, row)
			linalg.SumRows(ctx, e, row, y)
			linalg.Axpy(ctx, e, total, 0.25, row)
			linalg.Scale(ctx, e, input, 1.5)
			linalg.Copy(ctx, e, misfit, row)
		})

		var history replaytest.History
		release := replaytest.Hold(ctx, e, input)
		for i := range 5 {
			if i == 2 {
				e.Push(ctx, ops.Op{Name: "load", Invalid: io.EOF}, vars.Write(input))
			}
			step(ctx)
			history.Note(ctx, e, y, total, misfit)
			e.Clear(ctx, input, total)
		}
		release()
		return history.Finish(ctx, e)
	}
	require.Equal(t, run(false), run(true))
}
