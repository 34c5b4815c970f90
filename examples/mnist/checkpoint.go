package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore/modelstore"
)

// keptCheckpoints leaves one to fall back on.
const keptCheckpoints = 2

// start gives the network its first weights, or those of the latest checkpoint, and returns the first step to run.
// Every rank reads the folder, so ranks on several hosts need to share it.
func (t *trainer) start(ctx context.Context) (step int, err error) {
	var c *modelstore.Checkpoint
	if t.checkpoint != "" {
		var damaged []error
		if c, damaged, err = modelstore.Latest(t.checkpoint); err != nil {
			return 0, err
		}
		if c != nil {
			step = c.Iteration
		}
		if first, err := horovod.BroadcastValue(ctx, t.hvd, "first step", step, 0); err != nil || first != step {
			return 0, cmp.Or(err, fmt.Errorf("rank 0 finds step %d in %s, and this rank step %d", first, t.checkpoint, step))
		}
		for i := 0; i < len(damaged) && t.hvd.Rank() == 0; i++ {
			t.out.Printf("passing over %v", damaged[i])
		}
	}
	if c == nil {
		if t.hvd.Rank() == 0 {
			t.net.randomize(ctx, t.e)
		}
		t.updater.start(ctx)
		return 0, nil
	}

	if err := t.updater.restore(ctx, c.Tensors); err != nil {
		return 0, fmt.Errorf("the checkpoint in %s does not fit: %w", t.checkpoint, err)
	}
	if t.hvd.Rank() == 0 {
		t.out.Printf("resuming at step %d", step)
	}
	return step, nil
}

// save writes a checkpoint from which step is the next to run.
func (t *trainer) save(ctx context.Context, step int) error {
	if t.checkpoint == "" {
		return nil
	}
	tensors, err := t.updater.snapshot(ctx)
	if err == nil && t.hvd.Rank() == 0 {
		_, err = modelstore.Save(t.checkpoint, &modelstore.Checkpoint{Iteration: step, Tensors: tensors}, keptCheckpoints)
	}
	return err
}
