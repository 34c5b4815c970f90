package main

import (
	"context"
	"fmt"
	"log"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

type loader struct {
	engine   *engine.Engine
	position int
}

// next pushes an op that fills batch. It takes its position when it pushes, so each replay must call it again.
func (l *loader) next(ctx context.Context, batch *tensor.Tensor) {
	if ops.AtReplay(ctx, func(ctx context.Context) { l.next(ctx, batch) }) {
		return
	}
	l.position++
	linalg.Fill(ctx, l.engine, batch, float64(l.position))
}

func main() {
	ctx := context.Background()
	e, err := engine.New(engine.Config{})
	if err != nil {
		log.Fatal(err)
	}

	data := &loader{engine: e}
	batch, total := tensor.New[float32](2), tensor.New[float32](2)
	show := ops.Op{Name: "show", Run: func(context.Context) error {
		fmt.Println("batch", tensor.Data[float32](batch), "total", tensor.Data[float32](total))
		return nil
	}}
	step, err := e.Record(ctx, func(ctx context.Context) error {
		data.next(ctx, batch)
		linalg.Axpy(ctx, e, total, 10, batch) // total += 10 * batch
		e.Push(ctx, show, vars.Read(batch), vars.Read(total))
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("recorded, at position", data.position)

	for range 3 {
		step.Replay(ctx)
	}
	if err := e.Close(ctx); err != nil {
		log.Fatal(err)
	}
}
