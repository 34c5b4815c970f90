package elastic_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/tensor"
)

func assertSameBits(t *testing.T, want, got map[string]*tensor.Tensor) {
	t.Helper()
	require.Len(t, got, len(want))
	for name := range want {
		assert.Equal(t, want[name].Buffer().Bytes(), mockdevice.Download(t, got[name]).Buffer().Bytes(), name)
	}
}

func TestTrainingOnDevicesEndsWithTheBitsOfAnUndisturbedRunOnTheHost(t *testing.T) {
	j := newJob(t, 3, 3)
	var onHosts []*learner
	for _, r := range j.newRanks(3) {
		l := newLearner(t, r)
		l.start(l.train)
		onHosts = append(onHosts, l)
	}
	for _, l := range onHosts {
		require.NoError(t, l.wait())
	}

	// One rank is killed, and a newcomer takes its place. Then another loses its device, and is replaced too.
	j = newJob(t, 3, 3)
	j.cfg.CheckpointDir, j.cfg.CheckpointEvery = t.TempDir(), 10
	var devices []*mockdevice.Device
	for range 4 {
		devices = append(devices, mockdevice.Open(t))
	}
	killed := newLearnerOn(t, j.newRank(), devices[0].Upload, devices[0].Upload)
	lost := newLearnerOn(t, j.newRank(), devices[1].Upload, onHost)
	stayers := []*learner{
		newLearnerOn(t, j.newRank(), devices[2].Upload, devices[2].Upload),
		newLearnerOn(t, j.newRank(), devices[3].Upload, devices[3].Upload),
		newLearner(t, j.newRank()),
	}
	killed.load = func(ctx context.Context, _ *elastic.View, step int) error {
		if step == 12 {
			return killed.die(ctx)
		}
		return nil
	}
	lost.load = func(_ context.Context, _ *elastic.View, step int) error {
		if step == 21 {
			devices[1].Mock.Lose(errFault)
		}
		return nil
	}
	for _, l := range []*learner{killed, lost, stayers[0]} {
		l.start(l.train)
	}
	assert.Error(t, killed.wait())
	stayers[1].start(stayers[1].train)
	assert.ErrorIs(t, lost.wait(), device.ErrLost)
	stayers[2].start(stayers[2].train)
	for _, l := range stayers {
		require.NoError(t, l.wait())
		assertSameBits(t, onHosts[0].cfg.State, l.cfg.State)
	}
	assert.Equal(t, 12, stayers[1].viewsSeen()[0].step)
}

// The device is lost at each copy of a step in turn: in the backward pass, the all-reduce, the checks and the update.
func TestTheSurvivorTakesEveryStepWhereverInOneADeviceIsLost(t *testing.T) {
	const steps = 3
	train := func(l *learner, beforeStep func(step int)) func(context.Context, *elastic.View) error {
		return func(ctx context.Context, v *elastic.View) error {
			optimizer, err := horovod.NewOptimizer(v.Session(), l.adam, l.params, horovod.OptimizerConfig{Commit: v.Commit})
			for step := v.Step(); step < steps && err == nil; step++ {
				beforeStep(step)
				l.backward(ctx, v, step, 0, optimizer.LossScale())
				optimizer.Step(ctx)
				err = optimizer.Wait(ctx)
			}
			return err
		}
	}
	run := func(weightsToo bool, beforeStep func(*mockdevice.Accelerator, int)) (survivor *learner, victimErr error) {
		j, d := newJob(t, 2, 1), mockdevice.Open(t)
		weights := onHost
		if weightsToo {
			weights = d.Upload
		}
		survivor, victim := newLearner(t, j.newRank()), newLearnerOn(t, j.newRank(), weights, d.Upload)
		survivor.start(train(survivor, func(int) {}))
		victim.start(train(victim, func(step int) { beforeStep(d.Mock, step) }))
		victimErr = victim.wait()
		_ = victim.engine.WaitAll(t.Context()) // Only on this rank may failures stay with the engine.
		require.NoError(t, survivor.wait())
		return survivor, victimErr
	}
	for _, weightsToo := range []bool{false, true} {
		var copiesBefore [steps]int
		undisturbed, err := run(weightsToo, func(mock *mockdevice.Accelerator, step int) { copiesBefore[step] = mock.Counts().Copies })
		require.NoError(t, err)
		copies := copiesBefore[2] - copiesBefore[1]
		require.Greater(t, copies, 4)
		for successes := range copies {
			survivor, err := run(weightsToo, func(mock *mockdevice.Accelerator, step int) {
				if step == 1 {
					mock.FailAfter(successes, fmt.Errorf("%w: %w", device.ErrLost, errFault))
				}
			})
			require.ErrorIs(t, err, device.ErrLost, "at copy %d", successes)
			assertSameBits(t, undisturbed.cfg.State, survivor.cfg.State)
		}
	}
}
