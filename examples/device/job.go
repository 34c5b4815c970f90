package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/tensor"
)

// job is what all ranks share.
type job struct {
	options
	out *log.Logger
}

// run is the life of one rank. Each opens the device for itself, as it would in a process of its own.
func (j *job) run(ctx context.Context, g *collective.Group) (err error) {
	d, err := device.Open(j.device, device.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	e, err := engine.New(engine.Config{})
	if err != nil {
		return err
	}
	var profiler *trace.Profiler
	if j.trace != "" && g.Rank() == 0 {
		profiler = trace.New(e, trace.Config{})
	}
	hvd, err := horovod.New(ctx, e, g, horovod.Config{Profiler: profiler})
	if err != nil {
		return errors.Join(err, e.Close(ctx))
	}
	defer func() {
		// After a failure, the ops that were still pending only repeat it.
		err = cmp.Or(err, errors.Join(hvd.Close(ctx), e.Close(ctx)))
	}()

	t, err := newTrainer(ctx, j, d, e, hvd)
	if err != nil {
		return err
	}
	if err := j.traced(profiler, func() error { return t.train(ctx) }); err != nil {
		return err
	}
	return j.report(ctx, g, t)
}

// traced runs train, under a profiler if this rank is to have one. A run that fails leaves its trace too.
func (j *job) traced(profiler *trace.Profiler, train func() error) error {
	if profiler == nil {
		return train()
	}
	file, err := os.Create(j.trace)
	if err != nil {
		return err
	}
	profiler.Start()
	err = train()
	profiler.Stop()
	return errors.Join(err, profiler.Trace().WriteJSON(file), file.Close())
}

// report checks that all ranks have the same weights, and prints their hash and accuracy.
func (j *job) report(ctx context.Context, g *collective.Group, t *trainer) error {
	hasher := sha256.New()
	for _, l := range []layer{t.hidden, t.output} {
		weights, err := t.download(ctx, l.weights)
		if err != nil {
			return err
		}
		hasher.Write(weights.Buffer().Bytes())
	}
	hash := hasher.Sum(nil)
	hashes := make([]byte, g.Size()*len(hash))
	if err := g.AllGather(ctx, tensor.BufferOf(hashes), tensor.BufferOf(hash)); err != nil {
		return err
	}
	if !bytes.Equal(hashes, bytes.Repeat(hash, g.Size())) {
		return fmt.Errorf("the ranks' weights differ: their hashes are %x", slices.Collect(slices.Chunk(hashes, len(hash))))
	}
	if g.Rank() != 0 {
		return nil
	}
	accuracy, err := t.accuracy(ctx)
	if err == nil {
		j.out.Printf("weights sha256 %x on all %d ranks\ntest accuracy %.1f%%", hash, g.Size(), 100*accuracy)
	}
	return err
}
