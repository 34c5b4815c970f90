package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// vector is a runtime's own tensor.
type vector struct {
	vars.Var
	data []float64
}

func (v *vector) CheckFinite(context.Context) error {
	for i, x := range v.data {
		if math.IsNaN(x) || math.IsInf(x, 0) {
			return fmt.Errorf("%v at %d is %w", x, i, vars.ErrNotFinite)
		}
	}
	return nil
}

// A runtime's own tensors are checked if they are a [vars.FiniteChecker].
func ExampleConfig_detectAnomalies() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{DetectAnomalies: true})
	defer e.Close(ctx)

	v := &vector{data: []float64{4, -1}}
	v.SetName("variance")
	e.Push(ctx, ops.Op{Name: "sqrt", Run: func(context.Context) error {
		for i, x := range v.data {
			v.data[i] = math.Sqrt(x)
		}
		return nil
	}}, vars.Write(v))

	failure, _ := errors.AsType[*ops.Error](e.Wait(ctx, v))
	fmt.Println(failure.Op, failure.Err)
	// Output: sqrt wrote variable "variance": NaN at 1 is not finite
}
