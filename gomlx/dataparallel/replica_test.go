package dataparallel_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/gomlx/gomlx/pkg/core/graph"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/context/checkpoints"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/gomlx/dataparallel"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil"
)

func bitsOfState(state map[string]*tensor.Tensor) map[string]string {
	all := map[string]string{}
	for name, t := range state {
		all[name] = fmt.Sprintf("%x", t.Buffer().Bytes())
	}
	return all
}

func TestAResumedRunHasTheBitsOfAnUndisturbedOne(t *testing.T) {
	want, dir := bits(undisturbed(t, []int{0, 1, 2, 3, 4}, 5, 3)), t.TempDir()
	for run, steps := range []int{0, 2, 5} { // The first saves before any step.
		testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
			cfg := config(r.Group.Rank()+10*run, stateful)
			replica := must(dataparallel.NewReplica(r.Engine, cfg, share(0, 0, 0)))
			folder := must(modelstore.NewFolder(ctx, r.Engine, dir, modelstore.FolderConfig{Group: r.Group}))
			loaded := folder.LoadLatest(ctx, replica.State())
			if err := r.Engine.Wait(ctx, loaded); run == 0 {
				assert.ErrorIs(t, err, modelstore.ErrNoCheckpoint)
			} else {
				assert.NoError(t, err)
			}
			trainer := must(replica.Trainer(ctx, r.Session))
			for step := loaded.Iteration(); step < steps; step++ {
				must(trainer.Step(ctx, share(step, r.Group.Rank(), 5, 3)))
			}
			// With a group, the save fails unless the ranks hold the same bits.
			folder.Save(ctx, &modelstore.Checkpoint{Iteration: steps, Tensors: replica.State()})
			if steps == 5 {
				assert.Equal(t, want, bits(cfg.Context))
				assert.Equal(t, want, bitsOfState(replica.State()))
			}
			return folder.Close(ctx)
		})
	}
}

func TestATrainerSeesARewind(t *testing.T) {
	want := bits(undisturbed(t, []int{0, 3}, 5, 3))
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		cfg := config(r.Group.Rank(), stateful)
		replica := must(dataparallel.NewReplica(r.Engine, cfg, share(0, 0, 1)))
		trainer := must(replica.Trainer(ctx, r.Session))
		store := must(modelstore.New(ctx, r.Engine, replica.State(), modelstore.Config{Keep: 4}))
		for step := range 3 {
			must(trainer.Step(ctx, share(step, r.Group.Rank(), 5, 3)))
			store.Snapshot(ctx, step+1)
		}
		store.Rewind(ctx, 1) // It is not awaited.
		must(trainer.Step(ctx, share(3, r.Group.Rank(), 5, 3)))
		assert.Equal(t, want, bits(cfg.Context))

		// What the program sets between steps is not taken for a stale value.
		assert.NoError(t, cfg.Context.SetRNGStateFromSeed(1))
		set := bits(cfg.Context)
		_, _, err := trainer.Eval(ctx, batches(0, 1))
		assert.Equal(t, set, bits(cfg.Context))
		return err
	})
}

func TestAFailedUpdateIsNotSavedAndALoadMendsIt(t *testing.T) {
	want := bits(undisturbed(t, []int{0}, 8))
	testutil.Cluster(t, 1, func(ctx context.Context, r testutil.Rank) error {
		cfg := config(0, failsItsFirstUpdate())
		replica := must(dataparallel.NewReplica(r.Engine, cfg, share(0, 0, 1)))
		store := must(modelstore.New(ctx, r.Engine, replica.State(), modelstore.Config{}))
		trainer := must(replica.Trainer(ctx, r.Session))
		for range 2 {
			_, err := trainer.Step(ctx, share(0, 0, 8))
			assert.ErrorContains(t, err, "this rank's weights are lost")
		}
		store.Snapshot(ctx, 1)
		assert.ErrorContains(t, store.Wait(ctx), "out of memory")

		store.Restore(ctx, 0)
		must(must(replica.Trainer(ctx, r.Session)).Step(ctx, share(0, 0, 8)))
		assert.Equal(t, want, bits(cfg.Context))
		return nil
	})
}

func TestGoMLXsOwnCheckpointsResumeToo(t *testing.T) {
	want, dir := bits(undisturbed(t, []int{0, 1, 2}, 5, 3)), t.TempDir()
	for _, steps := range []int{2, 3} {
		testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
			cfg := config(r.Group.Rank(), stateful)
			var handler *checkpoints.Handler
			if r.Group.Rank() == 0 {
				handler = must(checkpoints.Build(cfg.Context).Dir(dir).Done())
			}
			trainer := must(must(dataparallel.NewReplica(r.Engine, cfg, share(0, 0, 1))).Trainer(ctx, r.Session))
			for step := int(optimizers.GetGlobalStep(cfg.Context)); step < steps; step++ {
				must(trainer.Step(ctx, share(step, r.Group.Rank(), 5, 3)))
			}
			if steps == 3 {
				assert.Equal(t, want, bits(cfg.Context))
			} else if handler != nil {
				return handler.Save()
			}
			return nil
		})
	}
}

func TestEachSampleAddsTheVariablesOfItsSpec(t *testing.T) {
	heads := func(ctx *mlcontext.Context, spec any, inputs []*graph.Node) []*graph.Node {
		return rowWise(ctx.In(spec.(string)), nil, inputs)
	}
	testutil.Cluster(t, 1, func(ctx context.Context, r testutil.Rank) error {
		replica := must(dataparallel.NewReplica(r.Engine, config(0, heads), withSpec("left"), withSpec("right")))
		before := bitsOfState(replica.State())
		must(must(replica.Trainer(ctx, r.Session)).Step(ctx, withSpec("right")))
		after := bitsOfState(replica.State())
		assert.Equal(t, must(lookUp(before, "/left/b")), after["/left/b"])
		assert.NotEqual(t, must(lookUp(before, "/right/b")), after["/right/b"])
		return nil
	})
}

func TestReplicasOfDifferentModelsAreRefused(t *testing.T) {
	testutil.Cluster(t, 2, func(ctx context.Context, r testutil.Rank) error {
		cfg := config(0, rowWise)
		if r.Group.Rank() == 1 {
			cfg.Model = stateful
		}
		_, err := must(dataparallel.NewReplica(r.Engine, cfg, share(0, 0, 1))).Trainer(ctx, r.Session)
		assert.ErrorIs(t, err, collective.ErrMismatch)
		return nil
	})
}

var update = flag.Bool("update", false, "write the golden file")

func TestTheNamesOfTheStateStay(t *testing.T) {
	const golden = "testdata/state.safetensors"
	e := testutil.Engine(t, engine.Config{})
	state := must(dataparallel.NewReplica(e, config(0, stateful), share(0, 0, 1))).State()
	if *update {
		path := must(modelstore.Save(t.TempDir(), &modelstore.Checkpoint{Tensors: state}, 0))
		require.NoError(t, os.WriteFile(golden, must(os.ReadFile(path)), 0o600))
	}
	require.NoError(t, e.Wait(t.Context(), modelstore.LoadInto(t.Context(), e, golden, state)))
	require.Equal(t, bitsOfState(must(modelstore.Load(golden)).Tensors), bitsOfState(state))
}
