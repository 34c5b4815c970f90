package optim

import (
	"context"
	"fmt"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/tensor"
)

// UpdateRows is [Optimizer.Update] of only some rows of weights, whatever [Config.Lazy] says. The other rows and their
// moments stand still, cost no time, and are not copied from a device. It is one step of key, even with no rows, and may
// alternate with Update.
//
// rows are ascending and distinct, and grad has one row for each. With width the elements in a row of grad, row r is
// the elements of weights from r*width up to (r+1)*width. So weights has rows of that width, or is a flat vector.
//
// Like Update, it needs the use of both tensors, and cannot be recorded.
func (o *Optimizer) UpdateRows(ctx context.Context, key string, rows []int, grad, weights *tensor.Tensor) error {
	if err := recording.Forbid(ctx, "Optimizer.UpdateRows"); err != nil {
		return err
	}
	runs, err := runsOfRows(rows, grad, weights)
	if err != nil {
		return fmt.Errorf("key %q: %w", key, err)
	}
	return stepper.Of(o).UpdateRuns(ctx, key, weights, grad.Buffer(), runs)
}

// runsOfRows checks the arguments of UpdateRows, and returns where each row lies in weights.
func runsOfRows(rows []int, grad, weights *tensor.Tensor) ([]stepper.Run, error) {
	if weights == nil || grad == nil {
		return nil, fmt.Errorf("the weights are %v and the gradient %v", weights, grad)
	}
	gradShape := grad.Shape()
	if len(gradShape) == 0 || gradShape[0] != len(rows) {
		return nil, fmt.Errorf("the gradient is %v: want %d rows, one for each that is named", grad, len(rows))
	}
	width := rowWidth(gradShape)
	height := weights.Len() / max(width, 1)
	if shape := weights.Shape(); len(shape) > 1 {
		if rowWidth(shape) != width {
			return nil, fmt.Errorf("the weights are %v and the gradient %v: want rows of the same width", weights, grad)
		}
		height = shape[0]
	}

	runs := make([]stepper.Run, len(rows))
	for i, row := range rows {
		switch {
		case row < 0 || row >= height:
			return nil, fmt.Errorf("the weights have %d rows of %d elements, and none numbered %d", height, width, row)
		case i > 0 && row <= rows[i-1]:
			return nil, fmt.Errorf("row %d comes after row %d: want ascending, distinct rows", row, rows[i-1])
		}
		runs[i] = stepper.Run{From: row * width, Len: width}
	}
	return runs, nil
}

// rowWidth counts the elements in one row of a shape that has at least one dimension.
func rowWidth(shape []int) int {
	width := 1
	for _, dimension := range shape[1:] {
		width *= dimension
	}
	return width
}
