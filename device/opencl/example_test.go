package opencl_test

import (
	"context"
	"fmt"
	"log"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func Example() {
	ctx := context.Background()
	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer e.Close(ctx)
	x := tensor.Wrap([]float32{1, 2, 3})
	if err := double(ctx, e, x); err != nil {
		fmt.Println(err)
	}
	fmt.Println(tensor.Data[float32](x)) // [2 4 6], on a machine with OpenCL
}

// Importing the package registers the driver, and loads nothing yet. So one program can run with and without OpenCL.
func Example_optional() {
	x := tensor.New[float32](3)
	if d, err := device.Open("opencl", device.Config{}); err == nil {
		defer func() { _ = d.Close() }()
		x = d.Zeros(tensor.F32, 3)
	}
	fmt.Println(x.DType(), x.Shape())
	// Output: float32 [3]
}

func double(ctx context.Context, e *engine.Engine, host *tensor.Tensor) error {
	d, err := device.Open("opencl", device.Config{})
	if err != nil {
		return err
	}
	defer func() { _ = d.Close() }()
	program, err := opencl.Build(d, `kernel void scale(global float *x, float by) { x[get_global_id(0)] *= by; }`)
	if err != nil {
		return err
	}
	scale, err := program.Kernel("scale")
	if err != nil {
		return err
	}
	queue, err := d.NewQueue("compute")
	if err != nil {
		return err
	}

	x := d.Empty(tensor.F32, host.Len())
	device.Copy(ctx, e, x, host)
	queue.Push(ctx, e, "scale", func(_ context.Context, stream device.Stream) error {
		return scale.Launch(stream, opencl.GridOf(x.Len()), opencl.Tensor(x), opencl.Scalar[float32](2))
	}, vars.Write(x))
	device.Copy(ctx, e, host, x)
	return e.Wait(ctx, host)
}
