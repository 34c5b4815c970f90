package modelstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Saved is a variable that holds the outcome of one save.
type Saved struct {
	vars.Var
	path string
}

// Path returns the checkpoint's path, or "" if it was not written. Call it inside an op that declares s, in Engine.Do,
// or after a wait for s.
func (s *Saved) Path() string { return s.path }

// Save pushes an op that reads c's tensors, and holds them only while it copies them. A second op writes the copy
// in the background, as the function [Save] would. Its error reaches the result and the engine's WaitAll.
//
// Nothing is saved if a tensor has failed, or a variable of step, or if ctx ends before the copy. A skipped update
// leaves the weights good, so to save only a step that succeeded, give its outcome as step.
//
// The copy is in host memory, wherever the tensors are. If a device fails to give it, nothing is saved either.
//
// With a Group, the ranks must hold the same bits in each tensor that is not sharded, and any but rank 0 may leave it
// out. The metadata is rank 0's.
//
// If it is recorded, each replay saves under the iteration and the metadata that c has now, and overwrites the result.
func (f *Folder) Save(ctx context.Context, c *Checkpoint, step ...vars.Ref) *Saved {
	if recording.Of(ctx) != nil {
		c, step, recorded := c.clone(), slices.Clone(step), new(Saved)
		recorded.SetName("recorded checkpoint")
		if ops.AtReplay(ctx, func(ctx context.Context) { f.pushSave(ctx, c, step, recorded) }) {
			return recorded
		}
	}
	return f.pushSave(ctx, c, step, nil)
}

// pushSave is given the result of a recorded Save, or nil. A replay still has a result of its own, and only its last op
// overwrites the recorded one. Otherwise its copy would wait until the save of the replay before is on the disk.
func (f *Folder) pushSave(ctx context.Context, c *Checkpoint, step []vars.Ref, recorded *Saved) *Saved {
	s, result := &saving{sharedFolder: f.sharedFolder, keep: f.keep}, new(Saved)
	ctx, invalid := orBackground(ctx)
	invalid = cmp.Or(invalid, s.collect(c, f.sharded))
	name := fmt.Sprint("checkpoint ", s.iteration)
	result.SetName(name)

	f.awaitRoom(ctx, name)
	f.pushMu.Lock()
	defer f.pushMu.Unlock()
	invalid = cmp.Or(invalid, f.checkOpen())
	slot := f.copies.nextSlot()
	access := []vars.Access{vars.Overwrite(result), vars.Overwrite(slot)}
	if invalid == nil {
		for _, t := range c.Tensors {
			access = append(access, vars.Read(t))
		}
	}
	for _, v := range step {
		access = append(access, vars.Read(v))
	}
	var buffer []byte
	f.pushLocked(ctx, ops.Op{Name: "copy " + name, Invalid: invalid, Run: func(ctx context.Context) (err error) {
		buffer, err = s.detach(ctx, f.copies)
		return err
	}}, access...)

	access = []vars.Access{vars.Overwrite(slot)}
	isWanted := recorded != nil && !isFreed(recorded)
	if isWanted {
		access = append(access, vars.Overwrite(recorded))
	}
	// A copy that has been made is written, even if ctx ends, as it may at Ctrl-C or with each step.
	f.pushRoundsLocked(ctxkey.Uncancellable(ctx), roundsOp{
		name: "save " + name, outcome: result,
		run: func(_ context.Context, fault error) (err error) {
			f.awaitBackground()
			result.path, err = s.run(fault)
			return err
		},
		ended: func() {
			f.copies.giveBack(buffer)
			if isWanted {
				recorded.path = result.path
			}
		},
	}, access...)
	f.latestSave.Store(result)
	return result
}

// detach makes the save independent of the live tensors. It copies those that this rank writes into a buffer, which it
// returns, and takes the fingerprints of the others. The buffer is to be given back even after a failure.
func (s *saving) detach(ctx context.Context, room *copyPool) ([]byte, error) {
	if err := s.onDevice.Prepare(); err != nil {
		return nil, err
	}
	s.onDevice = nil
	if s.ranks.rank() != 0 {
		hashes, err := hashEach(ctx, len(s.replicated), func(i int) tensor.Buffer { return s.replicated[i].Data })
		if err != nil {
			return nil, err
		}
		s.fingerprints = make(map[string]fingerprint, len(hashes))
		for i, t := range s.replicated {
			s.fingerprints[t.Name] = fingerprint{t.Layout, hashes[i]}
		}
	}
	written, bytes := s.written()
	buffer, _ := room.take(bytes)
	return buffer, copyInto(ctx, buffer, written)
}

// written returns the tensors that this rank writes, and their size.
func (s *saving) written() (tensors []*safetensors.Tensor, bytes int) {
	tensors = s.rows
	if s.ranks.rank() == 0 {
		tensors = slices.Concat(s.rows, s.replicated)
	}
	for _, t := range tensors {
		bytes += t.Bytes()
	}
	return tensors, bytes
}

// Reserve allocates the memory for one copy of these tensors now, and blocks meanwhile. Without it, the first save holds
// its tensors several times as long as the later ones, while the system supplies the pages.
func (f *Folder) Reserve(tensors map[string]*tensor.Tensor) error {
	s := &saving{sharedFolder: f.sharedFolder}
	if err := cmp.Or(s.collect(&Checkpoint{Tensors: tensors}, f.sharded), f.checkOpen()); err != nil {
		return fmt.Errorf("modelstore: Reserve: %w", err)
	}
	_, bytes := s.written()
	f.copies.reserve(bytes)
	return nil
}
