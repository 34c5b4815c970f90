package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/comm/rankreport"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const (
	tellArgument        = "tell"
	elasticRankArgument = "elastic-rank"
)

// tellStanding is a command with which a script tells the standing of its rank.
func tellStanding(name string) {
	rankreport.TellStanding(map[string]rankreport.Standing{
		"Working": rankreport.Working, "TooFew": rankreport.TooFew, "Finished": rankreport.Finished,
		"TooLate": rankreport.TooLate, "Hopeless": rankreport.Hopeless,
	}[name])
	os.Exit(0)
}

// runElasticRank counts steps until the file "end" is in the folder, which also gets the checkpoints. It prints a line after
// the first step of each view, and leaves on SIGTERM.
func runElasticRank(folder string) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	e := must(engine.New(engine.Config{}))
	count, ended, seesEnd := tensor.New[int64](), tensor.New[int64](), tensor.New[int64]()
	scalar := func(t *tensor.Tensor) *int64 { return &tensor.Data[int64](t)[0] }
	look := ops.Op{Run: func(context.Context) error {
		time.Sleep(time.Millisecond) // leaves the cores to other tests
		*scalar(seesEnd) = 0
		if _, err := os.Stat(filepath.Join(folder, "end")); err == nil {
			*scalar(seesEnd) = 1
		}
		return nil
	}}
	advance := ops.Op{Run: func(context.Context) error {
		*scalar(count), *scalar(ended) = *scalar(count)+1, *scalar(seesEnd)
		return nil
	}}

	cfg := elastic.Config{
		State:         map[string]*tensor.Tensor{"count": count, "ended": ended},
		CheckpointDir: filepath.Join(folder, "checkpoints"), CheckpointEvery: 1 << 30,
	}
	err := elastic.Run(ctx, e, cfg, func(ctx context.Context, v *elastic.View) error {
		for step := v.Step(); *scalar(ended) == 0; step++ {
			e.Push(ctx, look, vars.Overwrite(seesEnd))
			v.Session().AllReduce(ctx, "end", seesEnd, seesEnd, collective.Sum)
			apply := func(p ops.Pusher) { p.Push(ctx, advance, vars.Read(seesEnd), vars.Write(count), vars.Write(ended)) }
			if err := e.Wait(ctx, v.Commit(ctx, apply, seesEnd), count, ended); err != nil {
				return err
			}
			if step == v.Step() {
				fmt.Printf("pid %d is one of %d\n", os.Getpid(), v.Size())
			}
		}
		return nil
	})
	if err == nil {
		fmt.Printf("pid %d has finished %d steps\n", os.Getpid(), *scalar(count))
	} else if !errors.Is(err, context.Canceled) {
		check(err)
	}
	stop()
	os.Exit(0)
}
