package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const faultyRankArgument = "faulty-rank"

// runFaultyRank takes steps of two sums, in a session, a store or the group. Rank 1 has the given fault in step 3. Every rank
// exits as soon as it sees an error.
func runFaultyRank(layer, fault string) {
	ctx := context.Background()
	g := must(collective.Init(ctx, collective.Config{}))
	e := must(engine.New(engine.Config{}))
	sum, closeLayer := startSums(ctx, e, g, layer)
	for step := range 5 {
		if step == 3 && fault == "kill while idle" && g.Rank() != 1 {
			time.Sleep(time.Hour)
		}
		names, ctx, x := []string{"weights", "bias"}, horovod.WithStep(ctx, step), tensor.New[float32](4)
		if step == 3 && g.Rank() == 1 {
			switch fault {
			case "skip":
				names = names[:1]
			case "order":
				names = []string{"bias", "weights"}
			case "shape":
				x = tensor.New[float32](5)
			case "step":
				ctx = horovod.WithStep(ctx, 4)
			case "input":
				e.Push(ctx, ops.Op{Name: "load", Run: func(context.Context) error { return errors.New("bad batch") }}, vars.Overwrite(x))
			case "kill", "kill while idle":
				check(must(os.FindProcess(os.Getpid())).Kill())
				time.Sleep(time.Hour)
			case "stop":
				fmt.Println("ready to be stopped")
				time.Sleep(time.Hour)
			}
		}
		for _, name := range names {
			if err := sum(ctx, name, x); err != nil {
				log.Fatal(err)
			}
		}
	}
	check(errors.Join(closeLayer(), e.Close(ctx), g.Close()))
	os.Exit(0)
}

type sumFunc func(ctx context.Context, name string, x *tensor.Tensor) error

func startSums(ctx context.Context, e *engine.Engine, g *collective.Group, layer string) (sum sumFunc, closeLayer func() error) {
	switch layer {
	case "session":
		s := must(horovod.New(ctx, e, g, horovod.Config{}))
		return func(ctx context.Context, name string, x *tensor.Tensor) error {
			s.AllReduce(ctx, name, x, x, collective.Sum)
			return e.Wait(ctx, x)
		}, func() error { return s.Close(ctx) }
	case "store":
		s := must(kvstore.New(ctx, e, kvstore.Config{Group: g, Servers: 1}))
		if !s.IsWorker() {
			check(errors.Join(s.Close(ctx), g.Close()))
			os.Exit(0)
		}
		s.Init(ctx, "weights", tensor.New[float32](4))
		s.Init(ctx, "bias", tensor.New[float32](4))
		return func(ctx context.Context, name string, x *tensor.Tensor) error {
			s.PushPull(ctx, name, x, x)
			return e.Wait(ctx, x)
		}, func() error { return s.Close(ctx) }
	}
	return func(ctx context.Context, _ string, x *tensor.Tensor) error {
		return g.AllReduce(ctx, x.Buffer(), x.Buffer(), collective.Sum)
	}, func() error { return nil }
}
