package elastic_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

var errFault = errors.New("the device has faulted")

// deviceRank takes the steps of [model] with a device of its own, through which each batch passes.
type deviceRank struct {
	*rank
	device *mockdevice.Device
	staged *tensor.Tensor
	// reducesTwice makes the failure of another rank an input of this one's.
	reducesTwice bool
	// These may be nil. beforeStep is called when no op is pending, and beforeApply by the op of apply.
	beforeStep, beforeApply func(v *elastic.View, step int)
}

// newDeviceRank returns one whose digest is on its device. Its count stays on the host.
func (j *job) newDeviceRank() *deviceRank {
	d := mockdevice.Open(j.t)
	r := &deviceRank{rank: j.newRank(), device: d, staged: d.Empty(tensor.I64)}
	r.moveDigest(d.Zeros(tensor.I64))
	return r
}

func (j *job) newDeviceRanks(n int) (ranks []*deviceRank) {
	for range n {
		ranks = append(ranks, j.newDeviceRank())
	}
	return ranks
}

func (r *deviceRank) moveDigest(to *tensor.Tensor) { r.digest, r.cfg.State["digest"] = to, to }

func (r *deviceRank) pushStep(ctx context.Context, v *elastic.View, step int) vars.Ref {
	device.Copy(ctx, r.engine, r.staged, tensor.Wrap([]int64{shareOf(step, v.Rank(), v.Size())}).Reshape())
	device.Copy(ctx, r.engine, r.batch, r.staged)
	v.Session().AllReduce(ctx, "batch", r.batch, r.batch, collective.Sum)
	if r.reducesTwice {
		v.Session().AllReduce(ctx, "again", r.batch, r.batch, collective.Max)
	}
	return v.Commit(ctx, func(p ops.Pusher) {
		p.Push(ctx, ops.Op{Name: "learn", Run: func(ctx context.Context) error {
			if r.beforeApply != nil {
				r.beforeApply(v, step)
			}
			digest := tensor.New[int64]()
			if err := errors.Join(device.CopyBuffer(ctx, r.staged.Buffer(), r.digest.Buffer()),
				device.CopyBuffer(ctx, digest.Buffer(), r.staged.Buffer())); err != nil {
				return err
			}
			*scalar(digest) = 31**scalar(digest) + *scalar(r.batch)
			*scalar(r.count)++
			return device.CopyBuffer(ctx, r.digest.Buffer(), digest.Buffer())
		}}, vars.Read(r.batch), vars.Write(r.digest), vars.Write(r.count), vars.Overwrite(r.staged))
	}, r.batch)
}

func (r *deviceRank) startSteps(more func(*elastic.View, int) bool) *deviceRank {
	r.start(func(ctx context.Context, v *elastic.View) error {
		for step := v.Step(); ; step++ {
			_ = r.engine.Wait(ctx, r.count) // A failure here is one that ends the view.
			if r.beforeStep != nil {
				r.beforeStep(v, step)
			}
			if !more(v, step) {
				return nil
			}
			if err := r.engine.Wait(ctx, r.pushStep(ctx, v, step)); err != nil && !errors.Is(err, elastic.ErrSkipped) {
				return err
			}
		}
	})
	return r
}

// finishes is that of rank, which reads the digest on the host.
func (r *deviceRank) finishes(skipped ...int) int {
	r.t.Helper()
	require.NoError(r.t, r.wait())
	steps := int(*scalar(r.count)) + len(skipped)
	assert.Equal(r.t, digestOf(steps, skipped...), *scalar(mockdevice.Download(r.t, r.digest)))
	return steps
}

// at returns a hook that calls do the first time that a step is reached.
func at(step int, do func()) func(*elastic.View, int) {
	reached := newEvent()
	return func(_ *elastic.View, now int) {
		if now == step && reached.fire() {
			do()
		}
	}
}

func (r *deviceRank) loseDevice() { r.device.Mock.Lose(errFault) }
func (r *deviceRank) faultOnce()  { r.device.Mock.FailNext(errFault) }

func TestTheStatePassesBetweenHostsAndDevices(t *testing.T) {
	j := newJob(t, 1, 1)
	large := tensortest.Noise(1, tensor.F16, staging.PieceBytes/2+3)
	ranks := j.newDeviceRanks(3)
	ranks[0].cfg.State["large"] = ranks[0].device.Upload(large)
	ranks[1].moveDigest(tensor.New[int64]())
	ranks[1].cfg.State["large"] = tensor.Zeros(large.DType(), large.Len())
	ranks[2].cfg.State["large"] = ranks[2].device.Empty(large.DType(), large.Len())

	// Each gets the state from the one before, which has left by the time that the next comes.
	for i, r := range ranks {
		holds := newEvent()
		r.beforeStep = func(v *elastic.View, step int) {
			if step > v.Step() {
				holds.fire()
			}
		}
		r.startSteps(func(v *elastic.View, _ int) bool { return i < 2 || v.Size() > 1 })
		holds.await(t)
		if i > 0 {
			ranks[i-1].leave(nil)
			require.ErrorIs(t, ranks[i-1].wait(), context.Canceled)
		}
	}
	assert.Positive(t, ranks[2].finishes())
	assert.Equal(t, large.Buffer().Bytes(), mockdevice.Download(t, ranks[2].cfg.State["large"]).Buffer().Bytes())
}

func TestStatesThatDifferOnADeviceAreAMismatch(t *testing.T) {
	ranks := newJob(t, 2, 2).newDeviceRanks(2)
	ranks[1].beforeStep = at(2, func() {
		assert.NoError(t, device.CopyBuffer(t.Context(), ranks[1].digest.Buffer(), tensor.BufferOf([]int64{-1})))
	})
	for _, r := range ranks {
		r.startSteps(upTo(3))
	}
	for _, r := range ranks {
		assert.ErrorIs(t, r.wait(), collective.ErrMismatch)
	}
}

func TestTheOthersGoOnWithoutARankWhoseDeviceIsLost(t *testing.T) {
	const steps = 6
	for name, c := range map[string]struct {
		step                 int
		inApply, stateOnHost bool
	}{
		"in an input": {step: 3},
		"in apply":    {step: 3, inApply: true},
		"at the end":  {step: steps},
		"in an input, with the state on the host": {step: 3, stateOnHost: true},
		"in apply, with the state on the host":    {step: 3, inApply: true, stateOnHost: true},
	} {
		// A failure that several ranks have is told as the lowest one's, so the victim's number matters.
		for victimRank := range 2 {
			t.Run(fmt.Sprint(name, " of rank ", victimRank), func(t *testing.T) {
				ranks, victims := newJob(t, 3, 2).newDeviceRanks(3), make(chan *deviceRank, 1)
				for _, r := range ranks {
					lose := func(v *elastic.View, step int) {
						if v.Size() == 3 && v.Rank() == victimRank && step == c.step {
							r.loseDevice()
							victims <- r
						}
					}
					if c.inApply {
						r.beforeApply = lose
					} else {
						r.beforeStep = lose
					}
					if c.stateOnHost {
						r.moveDigest(tensor.New[int64]())
					}
					r.reducesTwice = true
					r.startSteps(upTo(steps))
				}
				victim := <-victims
				err := victim.wait()
				assert.ErrorIs(t, err, device.ErrLost)
				assert.ErrorIs(t, err, errFault)
				_ = victim.engine.WaitAll(t.Context()) // Only on this rank may failures stay with the engine.
				for _, r := range ranks {
					if r != victim {
						assert.Equal(t, steps, r.finishes(), "no step is skipped")
					}
				}
			})
		}
	}
}

func TestAFaultThatPassesIsLikeAnyFailureOfAnOp(t *testing.T) {
	ranks := newJob(t, 2, 2).newDeviceRanks(2)
	ranks[0].beforeStep = at(1, ranks[0].faultOnce)
	ranks[1].beforeApply = at(3, ranks[1].faultOnce)
	for _, r := range ranks {
		r.startSteps(upTo(6))
	}
	for _, r := range ranks {
		assert.Equal(t, 6, r.finishes(1))
	}
}

func TestARankThatCannotCopyItsPartOfATransferLeaves(t *testing.T) {
	t.Run("the donor", func(t *testing.T) {
		j, training := newJob(t, 2, 2), newEvent()
		ranks := j.newDeviceRanks(3)
		for _, r := range ranks {
			// With its steps on another device, only a transfer reads this tensor.
			idle := mockdevice.Open(t)
			r.cfg.State["frozen"] = idle.Upload(tensor.Wrap([]int8{1, 2}))
			r.beforeStep = func(v *elastic.View, step int) {
				if v.Rank() == 0 && step == 1 && training.fire() {
					idle.Mock.Lose(errFault)
				}
			}
		}
		// The newcomer stays, so the job ends once a view that began with it has taken some steps.
		more := func(v *elastic.View, step int) bool { return v.Step() == 0 || step < v.Step()+3 }
		ranks[0].startSteps(more)
		ranks[1].startSteps(more)
		training.await(t)
		ranks[2].startSteps(more)
		assert.Positive(t, ranks[2].finishes())
		errs := []error{ranks[0].wait(), ranks[1].wait()}
		assert.ErrorIs(t, errors.Join(errs...), device.ErrLost)
		assert.Contains(t, errs, nil)
	})
	t.Run("a newcomer", func(t *testing.T) {
		j, training := newJob(t, 2, 2), newEvent()
		ranks := j.newDeviceRanks(3)
		for _, r := range ranks[:2] {
			r.beforeStep = at(1, func() { training.fire() })
			r.startSteps(func(v *elastic.View, step int) bool { return v.Step() == 0 || step < v.Step()+3 })
		}
		training.await(t)
		newcomer := ranks[2]
		newcomer.moveDigest(newcomer.device.Upload(tensor.New[int64]()))
		newcomer.device.Mock.FailAfter(1, errFault) // The first copy is for the hash of its initial state.
		assert.ErrorIs(t, newcomer.startSteps(upTo(0)).wait(), errFault)
		assert.Empty(t, newcomer.viewsSeen())
		assert.ErrorIs(t, newcomer.engine.Wait(t.Context(), newcomer.digest), errFault)
		assert.Equal(t, ranks[0].finishes(), ranks[1].finishes())
	})
}

func TestAStateWithNoRoomOnItsDeviceIsRefusedBeforeItJoins(t *testing.T) {
	r := newJob(t, 1, 1).newDeviceRank()
	r.moveDigest(mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: 1}).Zeros(tensor.I64))
	err := r.startSteps(upTo(1)).wait()
	assert.ErrorIs(t, err, device.ErrOutOfMemory)
	assert.ErrorContains(t, err, `tensor "digest"`)
}

func TestAJobGoesBackToACheckpointWhenTheDeviceOfItsLastHolderIsLost(t *testing.T) {
	j := newJob(t, 1, 1)
	j.cfg.CheckpointDir, j.cfg.CheckpointEvery = t.TempDir(), 3
	first := j.newDeviceRank()
	first.beforeApply = at(4, first.loseDevice)
	require.ErrorIs(t, first.startSteps(upTo(8)).wait(), device.ErrLost)
	require.Equal(t, []int{3}, checkpointsIn(t, j.cfg.CheckpointDir))

	// A fault in the load is that process's own, and does not end the job as a checkpoint that cannot be loaded would.
	second := j.newDeviceRank()
	second.moveDigest(second.device.Upload(tensor.New[int64]()))
	second.device.Mock.FailAfter(1, errFault)
	err := second.startSteps(upTo(8)).wait()
	require.ErrorIs(t, err, errFault)
	require.NotErrorIs(t, err, elastic.ErrJobFailed)

	third := j.newDeviceRank().startSteps(upTo(8))
	assert.Equal(t, 8, third.finishes())
	assert.Equal(t, 3, third.viewsSeen()[0].step)
	latest, _, err := modelstore.Latest(j.cfg.CheckpointDir)
	require.NoError(t, err)
	assert.Equal(t, digestOf(8), *scalar(latest.Tensors["digest"]))
}

func TestAnotherRankWritesTheFinalCheckpointIfADeviceIsLostInIt(t *testing.T) {
	j := newJob(t, 2, 1)
	j.cfg.CheckpointDir = t.TempDir()
	ranks := j.newDeviceRanks(2)
	for _, r := range ranks {
		r.beforeStep = func(v *elastic.View, step int) {
			if v.Size() == 2 && v.Rank() == 0 && step == 2 {
				r.device.Mock.FailAfter(1, device.ErrLost) // The first copy is for the hash.
			}
		}
		r.startSteps(upTo(2))
	}
	errs := []error{ranks[0].wait(), ranks[1].wait()}
	assert.ErrorIs(t, errors.Join(errs...), device.ErrLost)
	assert.Contains(t, errs, nil)
	assert.Equal(t, []int{2}, checkpointsIn(t, j.cfg.CheckpointDir))
}

func TestALastHolderWhoseDeviceStillWorksSavesAsItLeaves(t *testing.T) {
	j := newJob(t, 1, 1)
	j.cfg.CheckpointDir = t.TempDir()
	r := j.newDeviceRank()
	r.beforeStep = at(2, r.faultOnce) // The hash at the end meets it.
	assert.ErrorIs(t, r.startSteps(upTo(2)).wait(), errFault)
	assert.Equal(t, []int{2}, checkpointsIn(t, j.cfg.CheckpointDir))
}

func TestWithNoRendezvousALostDeviceEndsTheRun(t *testing.T) {
	j := newJob(t, 1, 1)
	j.rendezvous = nil
	r := j.newDeviceRank()
	r.beforeStep = at(2, r.loseDevice)
	assert.ErrorIs(t, r.startSteps(upTo(1000)).wait(), device.ErrLost)
	assert.Equal(t, int64(2), *scalar(r.count))
}
