package vars_test

import (
	"context"
	"fmt"
	"io"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// A runtime's own tensor embeds its variable, and is then named in accesses itself.
func ExampleVar() {
	type matrix struct {
		vars.Var
		data []float32
	}
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	defer e.Close(ctx)

	m := &matrix{data: []float32{1, 2}}
	m.SetName("m")
	e.Push(ctx, ops.Op{Name: "double", Run: func(context.Context) error {
		m.data[0], m.data[1] = 2*m.data[0], 2*m.data[1]
		return nil
	}}, vars.Write(m))
	err := e.Wait(ctx, m)
	fmt.Println(m.data, m.Version(), err)
	// Output: [2 4] 1 <nil>
}

func ExampleUpdate() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	defer e.Close(ctx)

	grad, weights, loss := vars.New("grad"), vars.New("weights"), vars.New("loss")
	e.Push(ctx, ops.Op{Name: "backward", Run: func(context.Context) error { return io.ErrUnexpectedEOF }}, vars.Overwrite(grad))
	e.Push(ctx, ops.Op{Name: "step", Run: func(context.Context) error { return nil }}, vars.Read(grad), vars.Update(weights), vars.Write(loss))
	fmt.Println("loss:", e.Wait(ctx, loss))
	fmt.Println("weights:", e.Wait(ctx, weights))
	// Output:
	// loss: op "backward": unexpected EOF
	// weights: <nil>
}
