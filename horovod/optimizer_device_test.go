package horovod_test

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/devicework"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/replaytest"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// firstWeight waits for the first parameter, and returns its first weight wherever that is.
func (m model) firstWeight(ctx context.Context, t *testing.T) float64 {
	t.Helper()
	assert.NoError(t, m.e.Wait(ctx, m.params[0].Value))
	return widened(mockdevice.Download(t, m.params[0].Value))[0]
}

func TestReplayedUpdatesOfManyPiecesHaveTheHostsBits(t *testing.T) {
	n := staging.PieceLength(tensor.F32) + 1001
	random, gradient := rand.New(rand.NewPCG(1, 2)), tensor.New[float32](n)
	for i, values := 0, tensor.Data[float32](gradient); i < n; i++ {
		values[i] = random.Float32()
	}
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		train := func(name string, place func(*tensor.Tensor) *tensor.Tensor) (weights []byte, norm float64) {
			p := horovod.Parameter{Name: name, Value: place(tensor.New[float32](n)), Grad: place(gradient)}
			m := plainModel(r, horovod.OptimizerConfig{Passes: 2, ClipNorm: 1}, p)
			step := replaytest.Record(t, r.e, m.Step)
			step(ctx)
			step(ctx)
			assert.NoError(t, m.Wait(ctx))
			return mockdevice.Download(t, p.Value).Buffer().Bytes(), tensor.Data[float64](m.GradNorm())[0]
		}
		wantWeights, wantNorm := train("host", func(x *tensor.Tensor) *tensor.Tensor { return mockdevice.Download(t, x) })
		weights, norm := train("device", mockdevice.Open(t).Upload)
		assert.Equal(t, wantNorm, norm)
		assert.Equal(t, wantWeights, weights)
	})
}

func TestARankWithNoRoomFailsTheUpdateOnAllAndTheNextSucceeds(t *testing.T) {
	const n = 1024
	for name, c := range map[string]struct {
		cfg horovod.OptimizerConfig
		// needed is the device memory of a step, of which the last that is taken does not fit at first.
		needed      int
		value, grad func(d *mockdevice.Device) *tensor.Tensor
	}{
		"the weights": {
			needed: 4 * n,
			value:  func(d *mockdevice.Device) *tensor.Tensor { return d.Zeros(tensor.F32, n) },
			grad:   func(*mockdevice.Device) *tensor.Tensor { return tensor.New[float32](n) },
		},
		"the sum, which is beside the Grad": {
			needed: 2*n + 4*n,
			value:  func(*mockdevice.Device) *tensor.Tensor { return tensor.New[float32](n) },
			grad:   func(d *mockdevice.Device) *tensor.Tensor { return d.Empty(tensor.F16, n) },
		},
		"a Grad that only gets the result": {
			cfg: horovod.OptimizerConfig{SkipUnused: true}, needed: 4*n + 2*n,
			value: func(*mockdevice.Device) *tensor.Tensor { return tensor.New[float32](n) },
			grad:  func(d *mockdevice.Device) *tensor.Tensor { return d.Empty(tensor.F16, n) },
		},
	} {
		cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			d := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: c.needed})
			hog := d.Upload(tensor.New[uint8](n * r.Rank()))
			m := plainModel(r, c.cfg, horovod.Parameter{Name: "w", Value: c.value(d), Grad: c.grad(d)})
			pass := func() {
				if r.Rank() == 0 || !c.cfg.SkipUnused {
					linalg.Fill(ctx, r.e, m.params[0].Grad, float64(1-r.Rank()))
				}
				m.Step(ctx)
			}
			pass()
			err := m.Wait(ctx)
			assertBlames(t, err, 1, device.ErrOutOfMemory.Error())
			if r.Rank() == 1 {
				assert.ErrorIs(t, err, device.ErrOutOfMemory, name)
			}
			r.e.Free(ctx, hog, nil)
			assert.NoError(t, r.e.WaitAll(ctx), "%s: Wait has returned every failure", name)

			pass()
			assert.NoError(t, m.Wait(ctx), name)
			assert.Equal(t, -1.0, m.firstWeight(ctx, t), name)
		})
	}
}

// The copies that the optimizer's own ops make in an update of faultyModel, in turn. Those of the all-reduce, which follow
// the first, are the session's.
const (
	downloadForOwnCheck = 1 + iota
	downloadForNorm
	downloadForClip
	uploadForClip
	downloadForStep
	uploadForStep
)

func faultyModel(r rank, d *mockdevice.Device, local *optim.Optimizer, cfg horovod.OptimizerConfig) model {
	cfg.ClipNorm = 1
	return modelWith(r, local, cfg, horovod.Parameter{Name: "w", Value: d.Upload(floats(0)), Grad: d.Upload(floats(2))})
}

// faultAt is a context in which the device fails one copy. It counts them as they ask it where they are traced.
type faultAt struct {
	context.Context
	device *mockdevice.Device
	copy   int
}

func (f *faultAt) Value(key any) any {
	if key == (devicework.Key{}) {
		if f.copy--; f.copy == 0 {
			f.device.Mock.FailNext(errBoom)
		}
	}
	return f.Context.Value(key)
}

// stepWithFault fails a copy on the last rank.
func (m model) stepWithFault(ctx context.Context, d *mockdevice.Device, failing int) {
	if m.Rank() == m.Size()-1 {
		ctx = &faultAt{ctx, d, failing}
	}
	m.Step(ctx)
}

func TestAFaultThatLeavesNoRankBehindFailsOnlyThatUpdate(t *testing.T) {
	for ranks, failing := range map[int]int{2: downloadForOwnCheck, 1: downloadForNorm} {
		cluster(t, ranks, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			d := mockdevice.Open(t)
			m := faultyModel(r, d, plainSGD(), horovod.OptimizerConfig{})
			m.stepWithFault(ctx, d, failing)
			assert.ErrorContains(t, m.Wait(ctx), "boom")
			m.pass(ctx, 2)
			assert.NoError(t, m.Wait(ctx))
			assert.Equal(t, -1.0, m.firstWeight(ctx, t))
		})
	}
}

func TestARankThatAFaultLeavesBehindStopsAllUntilABroadcast(t *testing.T) {
	for failing := downloadForNorm; failing <= uploadForStep; failing++ {
		cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
			d, local := mockdevice.Open(t), plainSGD()
			m := faultyModel(r, d, local, horovod.OptimizerConfig{})
			m.stepWithFault(ctx, d, failing)
			if r.Rank() == 0 {
				assert.NoError(t, m.Wait(ctx), "copy %d", failing)
			} else {
				assert.ErrorIs(t, m.Wait(ctx), errBoom, "copy %d", failing)
			}
			m.pass(ctx, 2)
			assertBlames(t, m.Wait(ctx), 1, "boom")

			r.BroadcastParameters(ctx, m.params, 0)
			assert.NoError(t, r.BroadcastState(ctx, local, m.params, 0))
			m.pass(ctx, 2)
			assert.NoError(t, m.Wait(ctx), "copy %d", failing)
			assert.Equal(t, -2.0, m.firstWeight(ctx, t), "copy %d", failing)
		})
	}
}

func TestWithACommitAFaultBeforeItSpoilsNoWeights(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		d := mockdevice.Open(t)
		commit := func(ctx context.Context, apply func(ops.Pusher), inputs ...vars.Ref) vars.Ref {
			vote := floats(0)
			r.e.Push(ctx, ops.Op{Name: "vote", Run: func(context.Context) error { return nil }}, vars.Read(inputs[0]), vars.Overwrite(vote))
			r.AllReduce(ctx, "vote", vote, vote, collective.Sum)
			apply(afterVote{r.e, vote})
			return vote
		}
		m := faultyModel(r, d, plainSGD(), horovod.OptimizerConfig{Commit: commit})
		m.stepWithFault(ctx, d, downloadForNorm)
		assertBlames(t, m.Wait(ctx), 1, "boom")
		m.pass(ctx, 2)
		assert.NoError(t, m.Wait(ctx))
		assert.Equal(t, -1.0, m.firstWeight(ctx, t))
	})
}

// afterVote pushes ops that are skipped if vote has failed.
type afterVote struct {
	ops.Pusher
	vote vars.Ref
}

func (p afterVote) Push(ctx context.Context, op ops.Op, access ...vars.Access) {
	p.Pusher.Push(ctx, op, append(access, vars.Read(p.vote))...)
}

func TestALostDeviceFailsTheUpdateOnAllRanks(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		d := mockdevice.Open(t)
		m := faultyModel(r, d, plainSGD(), horovod.OptimizerConfig{})
		if r.Rank() == 1 {
			d.Mock.Lose(errBoom)
		}
		for range 2 {
			m.Step(ctx)
			assertBlames(t, m.Wait(ctx), 1, "boom")
		}
		if r.Rank() == 0 {
			assert.Zero(t, m.firstWeight(ctx, t))
		}
	})
}

func TestNewOptimizerKnowsWhichDeviceTensorsShareMemory(t *testing.T) {
	cluster(t, 1, horovod.Config{}, func(_ context.Context, t *testing.T, r rank) {
		type params = []horovod.Parameter
		d := mockdevice.Open(t)
		pair := func(name string, grad *tensor.Tensor) horovod.Parameter {
			return horovod.Parameter{Name: name, Value: d.Empty(tensor.F32, grad.Len()), Grad: grad}
		}
		a, bucket := pair("a", d.Empty(tensor.F32, 2)), d.Empty(tensor.F32, 4)
		foreign := must(d.Mock.Alloc(16))
		defer d.Mock.Free(foreign)
		wrap := func(offset int) *tensor.Tensor {
			return d.Wrap(device.Address{Handle: foreign, Offset: offset}, tensor.F32, 2)
		}

		for want, params := range map[string]params{
			"a Grad overlaps a Value":         {a, pair("b", a.Value)},
			"their Grads overlap":             {pair("a", bucket.Slice(0, 2)), pair("between", floats(0)), pair("c", bucket.Slice(1, 3))},
			"share memory and not a variable": {pair("a", wrap(0)), pair("b", wrap(4))},
			`"a" and "b": they share memory`:  {a, pair("b", tensor.On(vars.New("other"), a.Grad.Buffer()))},
		} {
			_, err := horovod.NewOptimizer(r.Session, plainSGD(), params, horovod.OptimizerConfig{})
			assert.ErrorContains(t, err, want)
		}
		apart := params{a, pair("b", bucket.Slice(0, 2)), pair("c", bucket.Slice(2, 4)), pair("d", wrap(0)), pair("e", wrap(8))}
		_, err := horovod.NewOptimizer(r.Session, plainSGD(), apart, horovod.OptimizerConfig{})
		assert.NoError(t, err)
		assert.Equal(t, 1, d.Mock.Counts().Allocs, "only ops take memory")
	})
}
