package device_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/tensor"
)

// The driver "mock" is one that this package's tests register. A program would import one such as device/opencl.
func Example() {
	ctx := context.Background()
	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	d, err := device.Open("mock", device.Config{MaxBytes: 1 << 20})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = d.Close() }()
	defer e.Close(ctx)

	x := d.Zeros(tensor.F32, 3, 2)
	device.Copy(ctx, e, x.Slice(1, 2), tensor.Wrap([]float32{1, 2}, 1, 2))
	host := tensor.New[float32](3, 2)
	device.Copy(ctx, e, host, x)
	e.Free(ctx, x, nil)
	fmt.Println(e.Wait(ctx, host), x, tensor.Data[float32](host))

	large := d.Empty(tensor.F32, 1<<20)
	device.Copy(ctx, e, large, tensor.New[float32](1<<20))
	fmt.Println(errors.Is(e.Wait(ctx, large), device.ErrOutOfMemory))
	// Output:
	// <nil> float32[3 2] on mock:0 [0 0 1 2 0 0]
	// true
}
