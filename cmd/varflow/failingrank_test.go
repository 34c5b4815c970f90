package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
)

const failingRankArgument = "failing-rank"

// runFailingRank is a rank of a job in which rank 1 fails in the given way. The others work until that fails them, and
// exit at once. Rank 1 exits only after them, unless it dies.
func runFailingRank(work, way string) {
	ctx := context.Background()
	g := must(collective.Init(ctx, collective.Config{}))
	pids := make([]int64, g.Size())
	check(g.AllGather(ctx, tensor.BufferOf(pids), tensor.BufferOf([]int64{int64(os.Getpid())})))
	l := startLayer(ctx, g, work)
	check(l.step())
	if way == "tolerate" {
		tolerateAndLoseRankOne(ctx, g)
	}
	if g.Rank() != 1 {
		for {
			check(l.step())
		}
	}

	cause := errors.New("bad data")
	switch way {
	case "panic":
		panic(cause)
	case "kill":
		check(must(os.FindProcess(os.Getpid())).Kill())
		time.Sleep(time.Hour)
	case "abort":
		l.group.Abort(cause)
	case "error":
		_ = l.group.CloseWithError(cause)
	case "hang":
		_ = l.group.CloseWithError(cause)
		time.Sleep(time.Hour)
	case "linger":
		l.close()
		time.Sleep(time.Hour)
	case "close":
		l.close()
	}
	for rank, pid := range pids {
		// A process takes signals until the launcher has seen its exit, and there is no event for that.
		for other := must(os.FindProcess(int(pid))); rank != 1 && other.Signal(syscall.Signal(0)) == nil; {
			time.Sleep(time.Millisecond)
		}
	}
	os.Exit(7)
}

// tolerateAndLoseRankOne has all ranks get over a mistake of rank 0. Rank 1 is then killed while they work by themselves.
func tolerateAndLoseRankOne(ctx context.Context, g *collective.Group) {
	root := 0
	if g.Rank() == 0 {
		root = g.Size()
	}
	fmt.Println(g.Broadcast(ctx, tensor.BufferOf([]int32{0}), root))
	if g.Rank() == 1 {
		check(must(os.FindProcess(os.Getpid())).Kill())
	}
	time.Sleep(time.Hour)
}

// layer is what the ranks work through.
type layer struct {
	group *collective.Group
	step  func() error
	close func()
}

func startLayer(ctx context.Context, g *collective.Group, work string) layer {
	e := must(engine.New(engine.Config{}))
	x := tensor.New[float32](4)
	// A session that has ended in good order must leave no blame behind.
	check(must(horovod.New(ctx, e, g, horovod.Config{})).Close(ctx))

	switch work {
	case "horovod":
		session := must(horovod.New(ctx, e, g, horovod.Config{}))
		step := func() error {
			session.AllReduce(ctx, "x", x, x, collective.Sum)
			return e.WaitAll(ctx)
		}
		return layer{g, step, func() { _ = session.Close(ctx) }}
	case "kvstore":
		store := must(kvstore.New(ctx, e, kvstore.Config{Group: g}))
		store.Init(ctx, "x", x)
		step := func() error {
			store.PushPull(ctx, "x", x, x)
			return e.WaitAll(ctx)
		}
		return layer{g, step, func() { _ = store.Close(ctx) }}
	case "folder":
		folder := must(modelstore.NewFolder(ctx, e, os.Getenv("CHECKPOINTS"), modelstore.FolderConfig{Group: g}))
		iteration := 0
		step := func() error {
			iteration++
			folder.Save(ctx, &modelstore.Checkpoint{Iteration: iteration, Tensors: map[string]*tensor.Tensor{"x": x}})
			return errors.Join(e.WaitAll(ctx), folder.Wait(ctx))
		}
		return layer{g, step, func() { _ = folder.Close(ctx) }}
	case "split":
		g = must(g.Split(ctx, 0, (g.Rank()+1)%g.Size())) // no rank keeps its number
	}
	return layer{g, func() error { return g.Barrier(ctx) }, func() { _ = g.Close() }}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}
