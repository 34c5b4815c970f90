package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const hangingRankArgument = "hanging-rank"

// runHangingRank is a program that knows nothing of statuses. Its rank 0 hangs, in an op or before a plain call, until the file
// "go on" is in the status's folder.
func runHangingRank(where string) {
	hang := func() {
		for {
			if _, err := os.Stat(filepath.Join(os.Getenv("VARFLOW_STATUS_DIR"), "go on")); err == nil {
				return
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
	ctx := context.Background()
	g := must(collective.Init(ctx, collective.Config{}))
	fmt.Println("ready")
	if where == "plain" {
		if g.Rank() == 0 || g.Barrier(ctx) != nil {
			hang()
		}
		check(g.Close())
		os.Exit(0)
	}

	e := must(engine.New(engine.Config{}))
	s := must(horovod.New(ctx, e, g, horovod.Config{}))
	w := horovod.Parameter{Name: "w", Value: tensor.New[float32](1), Grad: tensor.New[float32](1)}
	o := must(horovod.NewOptimizer(s, must(optim.NewSGD(optim.Config{LearningRate: 1})), []horovod.Parameter{w}, horovod.OptimizerConfig{}))
	for step := range 10 {
		e.Push(ctx, ops.Op{Name: "load batch", Run: func(context.Context) error {
			if step == 5 && g.Rank() == 0 {
				hang()
			}
			return nil
		}}, vars.Overwrite(w.Grad))
		o.Step(ctx)
		check(o.Wait(ctx))
	}
	check(errors.Join(s.Close(ctx), e.Close(ctx), g.Close()))
	os.Exit(0)
}
