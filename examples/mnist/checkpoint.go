package main

import (
	"context"
	"errors"

	"github.com/varflow/varflow/kvstore/modelstore"
)

// keptCheckpoints leaves one to fall back on.
const keptCheckpoints = 2

// resume loads the latest checkpoint, and returns the first step to run, which is 0 if there is none.
func (t *trainer) resume(ctx context.Context) (step int, err error) {
	if t.checkpoints == nil {
		return 0, nil
	}
	loaded := t.checkpoints.LoadLatest(ctx, t.updater.loadTarget())
	if err := t.e.Wait(ctx, loaded); errors.Is(err, modelstore.ErrNoCheckpoint) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	if t.hvd.Rank() == 0 {
		for _, damage := range loaded.Damaged() {
			t.out.Printf("passing over %v", damage)
		}
		t.out.Printf("resuming at step %d", loaded.Iteration())
	}
	return loaded.Iteration(), t.updater.useLoaded(ctx)
}

// save pushes a checkpoint from which step is the next to run. It returns the error of the one before, which has had an
// epoch to be written. That of the last reaches the engine's Close.
func (t *trainer) save(ctx context.Context, step int) error {
	if t.checkpoints == nil {
		return nil
	}
	if err := t.checkpoints.Wait(ctx); err != nil {
		return err
	}
	tensors, err := t.updater.snapshot(ctx)
	if err == nil {
		t.checkpoints.Save(ctx, &modelstore.Checkpoint{Iteration: step, Tensors: tensors})
	}
	return err
}
