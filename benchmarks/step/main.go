package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "step:", err)
		os.Exit(1)
	}
}

const (
	rate     = 0.001
	momentum = 0.9
	decay    = 0.01
)

// optimizer is one that is timed. With gradients of 1, next gives a weight after step t from the one before.
type optimizer struct {
	name  string
	build func(optim.Config) (*optim.Optimizer, error)
	cfg   optim.Config
	next  func(w, t float64) float64
}

var optimizers = []optimizer{
	{"sgd", optim.NewSGD, optim.Config{LearningRate: rate, Momentum: momentum}, func(w, t float64) float64 {
		return w - rate*(1-math.Pow(momentum, t))/(1-momentum)
	}},
	{"adam", optim.NewAdam, optim.Config{LearningRate: rate}, func(w, _ float64) float64 { return w - rate }},
	{"adamw", optim.NewAdamW, optim.Config{LearningRate: rate, WeightDecay: decay}, func(w, _ float64) float64 {
		return w*(1-rate*decay) - rate
	}},
}

func run(ctx context.Context, args []string) error {
	if len(args) > 1 && args[0] == "mnist" {
		return timeMNIST(ctx, args[1:])
	}
	runtime.GOMAXPROCS(1)
	e, err := engine.New(engine.Config{Workers: 1})
	if err != nil {
		return err
	}
	defer e.Close(ctx)
	switch strings.Join(args, " ") {
	case "optimizers":
		return timeOptimizers(ctx, e)
	case "product":
		return timeProduct(ctx, e)
	}
	return errors.New("usage: step optimizers | product | mnist COMMAND")
}

func timeOptimizers(ctx context.Context, e *engine.Engine) error {
	for _, o := range optimizers {
		if err := o.time(ctx, e, "small", 1<<20, 50); err != nil {
			return err
		}
		if err := o.time(ctx, e, "large", 16<<20, 5); err != nil {
			return err
		}
	}
	return nil
}

func timeProduct(ctx context.Context, e *engine.Engine) error {
	const n = 512
	a, b, product := ones(n*n).Reshape(n, n), ones(n*n).Reshape(n, n), tensor.New[float32](n, n)
	if err := report(ctx, e, "product", 50, func() { linalg.MatMul(ctx, e, product, a, b) }); err != nil {
		return err
	}
	return check("product", product, n)
}

func (o optimizer) time(ctx context.Context, e *engine.Engine, size string, n, steps int) error {
	local, err := o.build(o.cfg)
	if err != nil {
		return err
	}
	w, grad, want, t := ones(n), ones(n), 1.0, 0.0
	err = report(ctx, e, o.name+"-"+size, steps, func() {
		local.Step(ctx, e, "w", w, grad)
		t++
		want = o.next(want, t)
	})
	if err != nil {
		return err
	}
	return check(o.name, w, want)
}

func ones(n int) *tensor.Tensor { return tensor.Wrap(slices.Repeat([]float32{1}, n)) }

// report prints the mean time from a push to the end of its wait, after a fifth as many runs to warm up.
func report(ctx context.Context, e *engine.Engine, name string, runs int, push func()) error {
	var start time.Time
	for i := -runs / 5; i < runs; i++ {
		if i == 0 {
			start = time.Now()
		}
		push()
		if err := e.WaitAll(ctx); err != nil {
			return err
		}
	}
	printMean(name, time.Since(start), runs)
	return nil
}

func printMean(name string, elapsed time.Duration, runs int) {
	fmt.Printf("%s %f\n", name, elapsed.Seconds()*1e6/float64(runs))
}

func check(name string, t *tensor.Tensor, want float64) error {
	if got := tensor.Data[float32](t)[t.Len()-1]; math.Abs(float64(got)-want) > 1e-4 {
		return fmt.Errorf("%s gives %v, not %v", name, got, want)
	}
	return nil
}
