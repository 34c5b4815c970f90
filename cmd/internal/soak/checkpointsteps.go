package main

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/varflow/varflow/internal/data/checkpointname"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const (
	keptCheckpoints = 2
	// A folder's checkpoint has every rank's src under one name, and may have rank 0's alone under the other.
	shardedName, wholeName = "sharded", "whole"
)

// checkpointFolder saves src, and loads dst from that checkpoint.
func (s *stack) checkpointFolder(m move) action {
	name, latest := pick(s.random, shardedName, wholeName), s.random.IntN(2) == 0
	var saves contents
	var fails bool
	predict := func() {
		sources := m.cells[m.src]
		fails = anyFailed(sources) || m.saboteur >= 0
		saves = contents{wholeName: {{sources[0].pattern, m.elements()}}}
		for _, c := range sources {
			saves[shardedName] = append(saves[shardedName], stretch{c.pattern, m.elements()})
		}
		if name == wholeName {
			m.spread(cell{sources[0].pattern, fails})
			return
		}
		for rank, c := range sources {
			m.cells[m.dst][rank].overwrite(cell{c.pattern, fails})
		}
	}
	// A load that fails leaves dst as it was, so an op after it fails dst, as every other step does. A Write there shows that
	// the load has healed dst. But after a load that fails unforeseen, it would keep an error that the oracle has dropped.
	write := vars.Write
	if s.fragile {
		write = vars.Overwrite
	}
	saveAndLoad := func(ctx context.Context) {
		saved := s.saveInFolder(ctx, m, saves)
		into := map[string]*tensor.Tensor{name: m.tensors[m.dst]}
		var loaded *modelstore.Loaded
		if latest && !fails && !s.fragile {
			loaded = s.folder.LoadLatest(ctx, into)
		} else {
			loaded = s.folder.LoadInto(ctx, filepath.Join(s.folderDir(), checkpointname.Of(s.iteration)), into, saved)
		}
		s.engine.Push(ctx, ops.Op{Name: "loaded", Run: func(context.Context) error { return nil }}, vars.Read(loaded), write(m.tensors[m.dst]))
	}
	push := func(ctx context.Context) {
		if !ops.AtReplay(ctx, saveAndLoad) { // Each replay has an iteration and contents of its own.
			saveAndLoad(ctx)
		}
	}
	return sequence(action{predict, push}, s.expectDst(folderCheckpoints, m))
}

func (s *stack) saveInFolder(ctx context.Context, m move, saves contents) *modelstore.Saved {
	s.iteration++
	c := &modelstore.Checkpoint{Iteration: s.iteration, Metadata: saves.metadata(), Tensors: map[string]*tensor.Tensor{shardedName: m.tensors[m.src]}}
	if s.rank == 0 {
		c.Tensors[wholeName] = m.tensors[m.src]
	}
	s.engine.Push(ctx, s.reportOp(event{Saving: true}), vars.Read(m.tensors[m.src]))
	saved := s.folder.Save(s.sabotaged(ctx, m), c)
	s.engine.Push(ctx, s.reportOp(event{Saved: &savedEvent{s.folderDir(), c.Iteration}}), vars.Read(saved))
	return saved
}

// reportOp returns an op that reports e, unless its input has failed.
func (s *stack) reportOp(e event) ops.Op {
	return ops.Op{Name: "report", Run: func(context.Context) error {
		s.reporter.report(e)
		return nil
	}}
}

// checkpointStore saves the store, or takes it back to its latest checkpoint.
func (s *stack) checkpointStore(ctx context.Context, m move) {
	// A fragile stack does not load, since it cannot tell which of its saves is the latest.
	if s.random.IntN(2) == 0 || s.savedKeys == nil || s.fragile {
		s.saveStore(ctx)
		return
	}
	for i, f := range s.families {
		f.keyState = s.savedKeys[i]
		clear(f.spoiled)
	}
	if s.store.IsWorker() {
		what := fmt.Sprintf("step %d, the store's LoadLatest", s.steps)
		_, damaged, err := s.store.LoadLatest(ctx)
		s.judge(what, err, false)
		if len(damaged) > 0 {
			s.violate(what, damaged[0])
		}
	}
	sequence(s.pullAll(m), s.expectPulled(storeCheckpoints, m)).take(ctx)
}

func (s *stack) saveStore(ctx context.Context) {
	s.iteration++
	s.savedKeys = nil
	saves := contents{}
	for _, f := range s.families {
		s.savedKeys = append(s.savedKeys, f.keyState)
		saves[f.key] = []stretch{{f.stored, f.elements()}}
	}
	if !s.store.IsWorker() {
		return
	}
	s.reporter.report(event{Saving: true})
	_, err := s.store.Save(ctx, kvstore.CheckpointInfo{Iteration: s.iteration, Metadata: saves.metadata()}, keptCheckpoints)
	s.judge(fmt.Sprintf("step %d, the store's Save", s.steps), err, false)
	if err == nil {
		s.reporter.report(event{Saved: &savedEvent{s.storeDir(), s.iteration}})
	}
}
