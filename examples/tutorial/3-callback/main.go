package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// fetch stands for a library that works in the background and calls back. Its second batch is cut short.
func fetch(step int, into []float32, done func(error)) {
	time.AfterFunc(time.Millisecond, func() {
		if step == 2 {
			done(io.ErrUnexpectedEOF)
			return
		}
		into[0] = float32(step)
		done(nil)
	})
}

func main() {
	ctx := context.Background()
	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}

	batch, total := tensor.New[float32](1), tensor.New[float32](1)
	add := func(context.Context) error {
		tensor.Data[float32](total)[0] += tensor.Data[float32](batch)[0]
		return nil
	}
	for step := 1; step <= 3; step++ {
		load := func(_ context.Context, done callback.Done) { fetch(step, tensor.Data[float32](batch), done) }
		e.Push(ctx, ops.Op{Name: "load", Async: load}, vars.Overwrite(batch))
		e.Push(ctx, ops.Op{Name: "add", Run: add}, vars.Read(batch), vars.Update(total))

		err := e.Wait(ctx, batch, total)
		fmt.Printf("step %d: total %v, error: %v\n", step, tensor.Data[float32](total), err)
	}

	if err := e.Close(ctx); err != nil {
		log.Fatal(err)
	}
}
