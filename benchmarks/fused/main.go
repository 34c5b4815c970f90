package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/tensor"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "fused:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	g, err := collective.Init(ctx, collective.Config{Strict: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.CloseWithError(err)) }()
	e, err := engine.New(engine.Config{})
	if err != nil {
		return err
	}
	defer e.Close(ctx)
	hvd, err := horovod.New(ctx, e, g, horovod.Config{})
	if err != nil {
		return err
	}
	defer hvd.Close(ctx)

	for _, c := range []struct {
		name                     string
		tensors, elements, steps int
		plain                    bool
	}{
		{"one", 1, 2, 2000, false}, {"many", 200, 1024, 200, false}, {"large", 1, 16 << 20, 10, false}, {"plain", 1, 16 << 20, 10, true},
	} {
		tensors, names := make([]*tensor.Tensor, c.tensors), make([]string, c.tensors)
		for i := range tensors {
			tensors[i], names[i] = tensor.Wrap(slices.Repeat([]float32{float32(g.Rank())}, c.elements)), fmt.Sprint(c.name, i)
		}
		step := func() error {
			if c.plain {
				return g.AllReduce(ctx, tensors[0].Buffer(), tensors[0].Buffer(), collective.Average)
			}
			for i, t := range tensors {
				hvd.AllReduce(ctx, names[i], t, t, collective.Average)
			}
			return e.WaitAll(ctx)
		}
		var start time.Time
		for i := -c.steps / 5; i < c.steps; i++ {
			if i == 0 {
				start = time.Now()
			}
			if err := step(); err != nil {
				return err
			}
		}
		elapsed := time.Since(start)
		if got := tensor.Data[float32](tensors[c.tensors-1])[c.elements-1]; got != float32(g.Size()-1)/2 {
			return fmt.Errorf("%s: the average is %v", c.name, got)
		}
		if g.Rank() == 0 {
			fmt.Printf("%s %f\n", c.name, elapsed.Seconds()*1e6/float64(c.steps))
		}
	}
	return nil
}
