package engine_test

import (
	"context"
	"expvar"
	"fmt"
	"io"
	"log"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func Example() {
	ctx := context.Background()
	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer e.Close(ctx)

	x, y := vars.New("x"), vars.New("y")
	load := func(context.Context) error { return io.ErrUnexpectedEOF }
	square := func(context.Context) error { return nil }

	e.Push(ctx, ops.Op{Name: "load", Run: load}, vars.Overwrite(x))
	e.Push(ctx, ops.Op{Name: "square", Run: square}, vars.Read(x), vars.Overwrite(y))
	fmt.Println(e.Wait(ctx, y)) // op "load": unexpected EOF

	e.Clear(ctx, x)
	e.Push(ctx, ops.Op{Name: "square", Run: square}, vars.Read(x), vars.Overwrite(y))
	fmt.Println(e.Wait(ctx, y)) // <nil>

	// Output:
	// op "load": unexpected EOF
	// <nil>
}

func ExampleEngine_Scope() {
	e, _ := engine.New(engine.Config{})
	serve := func(ctx context.Context, decode func(context.Context) error) error {
		ctx, scope := e.Scope(ctx)
		e.Push(ctx, ops.Op{Name: "decode", Run: decode})
		return scope.Wait(ctx)
	}
	ctx := context.Background()
	fmt.Println(serve(ctx, func(context.Context) error { return io.ErrUnexpectedEOF }))
	fmt.Println(serve(ctx, func(context.Context) error { return nil }))
	fmt.Println(e.Close(ctx))
	// Output:
	// op "decode": unexpected EOF
	// <nil>
	// <nil>
}

func ExamplePool() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{Pools: map[string]engine.Pool{"gpu": {
		LockThread: true,
		Init: func(worker int) error {
			fmt.Println("open device", worker)
			return nil
		},
		Exit: func(worker int) { fmt.Println("close device", worker) },
	}}})
	defer e.Close(ctx)
	e.Push(ctx, ops.Op{Name: "kernel", Pool: "gpu", Run: func(context.Context) error {
		fmt.Println("launch")
		return nil
	}})
	// Output:
	// open device 0
	// launch
	// close device 0
}

func ExampleEngine_Stats() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	defer e.Close(ctx)
	_ = e.Do(ctx, func(context.Context) error { return nil })

	stats := expvar.Func(func() any { return e.Stats() }) // for expvar.Publish
	fmt.Println(stats)
	// Output: {"pushed":1,"run":1,"failed":0,"skipped":0,"pending":0,"queued":{"":0}}
}

func ExampleEngine_Record() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{})
	var gradient, weight int
	g, w := vars.New("gradient"), vars.New("weight")
	backward := ops.Op{Name: "backward", Run: func(context.Context) error { gradient = 10 - weight; return nil }}
	update := ops.Op{Name: "update", Run: func(context.Context) error { weight += gradient / 2; return nil }}

	step, err := e.Record(ctx, func(ctx context.Context) error {
		e.Push(ctx, backward, vars.Read(w), vars.Overwrite(g))
		e.Push(ctx, update, vars.Read(g), vars.Update(w))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		step.Replay(ctx)
	}

	if err := e.Close(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(weight)
	// Output: 8
}

// No more than four of the temporaries are alive at once.
func ExampleConfig_maxPendingBytes() {
	ctx := context.Background()
	e, _ := engine.New(engine.Config{MaxPendingBytes: 4 << 20})
	var sum int
	sumVar := vars.New("sum")
	for range 100 {
		var data []byte
		v := vars.New("temporary")
		produce := func(context.Context) error { data = make([]byte, 1<<20); return nil }
		add := func(context.Context) error { sum += len(data); return nil }

		e.Push(ctx, ops.Op{Name: "produce", Run: produce, Bytes: 1 << 20}, vars.Overwrite(v))
		e.Push(ctx, ops.Op{Name: "add", Run: add}, vars.Read(v), vars.Write(sumVar))
		e.Free(ctx, v, func() { data = nil })
	}
	if err := e.Close(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(sum>>20, "MiB")
	// Output: 100 MiB
}
