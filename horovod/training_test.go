package horovod_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// This file draws whole training runs, with every option of the optimizer, and runs them on real ranks.
// oracle_test.go works out what they must give.

const weightsInTensor = 3

// trainedNames are the tensors that are stepped. A run may also have "tied", which is "a" again, and "frozen".
var trainedNames = []string{"a", "b", "bias"}

// run is a training run, on all ranks.
type run struct {
	ranks          int
	newLocal       func() *optim.Optimizer
	cfg            horovod.OptimizerConfig
	passes         []int // by rank
	weights, grads tensor.DType
	wire           tensor.DType
	postscale      float64
	bucket, frozen bool
	tie            tie
	epochs         []epoch
}

type tie int

const (
	notTied tie = iota
	tiedWithOneGrad
	tiedWithTwoGrads
)

type epoch struct {
	passes  [][]pass // by rank
	newRate float64  // if not 0, the rank that Join returns sets it, and broadcasts it with the state
	resume  bool     // afterwards the ranks go on with new optimizers, from horovod.State
}

type pass struct {
	grads     map[string][]float64 // before the loss scale; an unused Grad is missing
	failing   string               // the Grad whose op fails, if any
	cancelled bool
	flush     bool
}

// result is what a rank's ops see of one update.
type result struct {
	failed, applied bool
	norm            float64
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// signRule is a rule with both kinds of state.
var signRule = optim.Rule{Name: "sign", Moments: 1, Scalars: 1, Apply: func(_ context.Context, s optim.RuleStep) error {
	w, g, m, sumOfRates := widened(s.Weights), widened(s.Grad), widened(s.State[0]), tensor.Data[float64](s.State[1])
	sumOfRates[0] += s.Rate
	for i := range w {
		m[i] = (m[i] + g[i]) / 2
		w[i] -= math.Copysign(sumOfRates[0]/float64(s.Number), m[i]) + s.Rate*s.WeightDecay*w[i]
	}
	setValues(s.Weights, w)
	setValues(s.State[0], m)
	return nil
}}

func widened(t *tensor.Tensor) []float64 {
	values := make([]float64, t.Len())
	kernel.Convert(tensor.BufferOf(values), t.Buffer(), 1)
	return values
}

func setValues(t *tensor.Tensor, values []float64) {
	kernel.Convert(t.Buffer(), tensor.BufferOf(values), 1)
}

func randomLocal(random *rand.Rand) func() *optim.Optimizer {
	cfg := optim.Config{
		LearningRate: 0.01, Schedule: pick(random, nil, optim.Warmup(2, optim.Cosine(20))), Rescale: pick(random, 0, 0.25),
		Clip: pick(random, 0, 2.0), WeightDecay: pick(random, 0, 0.1), MasterWeights: pick(random, false, true),
		ForKey: pick(random, nil, func(key string) optim.KeyConfig {
			if key == "bias" {
				return optim.KeyConfig{NoDecay: true, RateFactor: 2}
			}
			return optim.KeyConfig{}
		}),
	}
	build := pick(random, optim.NewSGD, optim.NewAdam, optim.NewAdamW,
		func(cfg optim.Config) (*optim.Optimizer, error) { return optim.NewFromRule(signRule, cfg) },
		func(cfg optim.Config) (*optim.Optimizer, error) {
			cfg.Momentum = 0.9
			return optim.NewSGD(cfg)
		})
	return func() *optim.Optimizer { return must(build(cfg)) }
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func randomRun(random *rand.Rand) *run {
	r := &run{
		ranks: 1 + random.IntN(5), newLocal: randomLocal(random), postscale: pick(random, 1, 0.3), frozen: pick(random, false, true),
		weights: pick(random, tensor.F32, tensor.F32, tensor.F64, tensor.BF16, tensor.F16),
		grads:   pick(random, tensor.F32, tensor.BF16, tensor.F16),
		tie:     pick(random, notTied, tiedWithOneGrad, tiedWithTwoGrads),
		cfg: horovod.OptimizerConfig{
			ReduceOp: pick(random, collective.Sum, collective.Average, collective.Average, horovod.Adasum),
			ClipNorm: pick(random, 0, 3.0), SkipUnused: pick(random, false, true),
			LossScaling: pick(random, nil, nil, &horovod.LossScaleConfig{Initial: 1 << 14, GrowEvery: 2}, &horovod.LossScaleConfig{Initial: 2}),
		},
	}
	if r.weights == tensor.F64 {
		r.grads = tensor.F64
	}
	r.bucket = !r.cfg.SkipUnused && random.IntN(2) == 0
	r.cfg.Options = []horovod.Option{horovod.Postscale(r.postscale)}
	if r.cfg.ReduceOp != horovod.Adasum && random.IntN(3) == 0 {
		r.wire = pick(random, tensor.F16, tensor.BF16)
		r.cfg.Options = append(r.cfg.Options, horovod.Compress(r.wire))
	}
	usual := pick(random, 1, 1, 2, 4)
	for range r.ranks {
		r.passes = append(r.passes, pick(random, usual, usual, usual, 3))
	}
	for range 3 {
		e := epoch{newRate: pick(random, 0, 0.02, 0.005), resume: random.IntN(3) == 0}
		for rank := range r.ranks {
			passes := make([]pass, random.IntN(5*r.passes[rank]))
			for i := range passes {
				passes[i] = r.randomPass(random, 12*r.ranks*r.passes[rank])
			}
			e.passes = append(e.passes, passes)
		}
		r.epochs = append(r.epochs, e)
	}
	return r
}

// gradNames lists the distinct Grads.
func (r *run) gradNames() []string {
	if r.tie == tiedWithTwoGrads {
		return append(slices.Clone(trainedNames), "tied")
	}
	return trainedNames
}

// randomPass has each kind of fault once in rarity times.
func (r *run) randomPass(random *rand.Rand, rarity int) pass {
	p := pass{grads: map[string][]float64{}, flush: random.IntN(8) == 0}
	for _, name := range r.gradNames() {
		if r.cfg.SkipUnused && random.IntN(2) == 0 {
			continue
		}
		for range weightsInTensor {
			p.grads[name] = append(p.grads[name], random.NormFloat64())
		}
		switch random.IntN(3 * rarity) {
		case 0:
			p.failing = name
		case 1:
			p.grads[name][1] = pick(random, math.NaN(), math.Inf(-1))
		case 2:
			p.grads[name][2] = 1e5 // too large for float16
		case 3:
			p.cancelled = true
		}
	}
	return p
}

func (r *run) newWeights(value float64) *tensor.Tensor {
	w := tensor.Zeros(r.weights, weightsInTensor)
	kernel.Fill(w.Buffer(), value)
	return w
}

// trainer is one rank of a run.
type trainer struct {
	*run
	rank
	random    *rand.Rand
	params    []horovod.Parameter // in an order of this rank's own
	grad      map[string]*tensor.Tensor
	local     *optim.Optimizer
	optimizer *horovod.Optimizer
	results   []*result
	devices   []*mockdevice.Device // none for a rank on the host
}

// place returns t, or a copy of it on one of the rank's devices.
func (tr *trainer) place(t *tensor.Tensor) *tensor.Tensor {
	if len(tr.devices) == 0 || tr.random.IntN(4) == 0 {
		return t
	}
	return pick(tr.random, tr.devices...).Upload(t)
}

// start makes a new model and optimizer, whose weights are not yet the right ones.
func (tr *trainer) start() {
	bucket := tr.place(tensor.Zeros(tr.grads, len(tr.gradNames())*weightsInTensor))
	tr.params, tr.grad = nil, map[string]*tensor.Tensor{}
	for i, name := range tr.gradNames() {
		tr.grad[name] = tr.place(tensor.Zeros(tr.grads, weightsInTensor))
		if tr.bucket {
			tr.grad[name] = bucket.Slice(i*weightsInTensor, (i+1)*weightsInTensor)
		}
	}
	for _, name := range trainedNames {
		value := tr.place(tr.newWeights(float64(1 + tr.Rank())))
		tr.params = append(tr.params, horovod.Parameter{Name: name, Value: value, Grad: tr.grad[name]})
	}
	switch a := tr.params[0]; tr.tie {
	case tiedWithOneGrad:
		tr.params = append(tr.params, horovod.Parameter{Name: "tied", Value: a.Value, Grad: a.Grad})
	case tiedWithTwoGrads:
		tr.params = append(tr.params, horovod.Parameter{Name: "tied", Value: a.Value, Grad: tr.grad["tied"]})
	}
	if tr.frozen {
		tr.params = append(tr.params, horovod.Parameter{Name: "frozen", Value: tr.place(tr.newWeights(float64(1 + tr.Rank())))})
	}
	tr.random.Shuffle(len(tr.params), func(i, j int) { tr.params[i], tr.params[j] = tr.params[j], tr.params[i] })

	cfg := tr.cfg
	cfg.Passes = tr.passes[tr.Rank()]
	tr.local = tr.newLocal()
	tr.optimizer = must(horovod.NewOptimizer(tr.Session, tr.local, tr.params, cfg))
}

// backward pushes an op for each used Grad. Each takes a random time, and declares its Grad in a random way.
func (tr *trainer) backward(ctx context.Context, p pass) {
	scale := tr.optimizer.LossScale()
	for _, name := range slices.Sorted(maps.Keys(p.grads)) {
		grad, delay := tr.grad[name], time.Duration(tr.random.IntN(3))*time.Second
		write := pick(tr.random, vars.Overwrite, vars.Write)
		tr.e.Push(ctx, ops.Op{Name: "backward", Async: func(ctx context.Context, done callback.Done) {
			values := slices.Clone(p.grads[name])
			for i := range values {
				values[i] *= scale.Value()
			}
			host := tensor.Zeros(tr.grads, weightsInTensor)
			setValues(host, values)
			err := device.CopyBuffer(ctx, grad.Buffer(), host.Buffer())
			if p.failing == name {
				err = errBoom
			}
			time.AfterFunc(delay, func() { done(err) })
		}}, vars.Read(scale), write(grad))
	}
}

// watch pushes an op that notes the outcome of the update that was pushed last.
func (tr *trainer) watch(ctx context.Context) {
	got, outcome, norm := &result{failed: true}, tr.optimizer.Outcome(), tr.optimizer.GradNorm()
	tr.results = append(tr.results, got)
	tr.e.Push(ctx, ops.Op{Name: "watch", Run: func(context.Context) error {
		*got = result{applied: outcome.Applied(), norm: tensor.Data[float64](norm)[0]}
		return nil
	}}, vars.Read(outcome), vars.Read(norm))
}

// train pushes an epoch with no wait, and returns the rank that Join does.
func (tr *trainer) train(ctx context.Context, t *testing.T, e epoch) int {
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	waiting := 0
	for _, p := range e.passes[tr.Rank()] {
		tr.backward(ctx, p)
		if p.cancelled {
			tr.optimizer.Step(cancelled)
		} else {
			tr.optimizer.Step(ctx)
		}
		if p.flush {
			tr.optimizer.Flush(ctx)
		}
		waiting++
		if p.flush || waiting == tr.passes[tr.Rank()] {
			waiting = 0
			tr.watch(ctx)
		}
	}
	time.Sleep(time.Duration(tr.random.IntN(3)) * time.Minute)
	newest, err := tr.Join(ctx)
	assert.NoError(t, err)
	if waiting > 0 {
		tr.watch(ctx)
	}

	if e.newRate != 0 && tr.Rank() == newest {
		assert.NoError(t, tr.local.SetLearningRate(e.newRate))
	}
	tr.BroadcastParameters(ctx, tr.params, newest)
	assert.NoError(t, tr.BroadcastState(ctx, tr.local, tr.params, newest))
	if e.resume {
		saved := must(horovod.State(tr.local, tr.params))
		tr.start()
		for name, live := range must(horovod.State(tr.local, tr.params)) {
			linalg.Copy(ctx, tr.e, live, saved[name])
		}
	}
	return newest
}

func TestRandomTrainingMatchesASerialOracle(t *testing.T) {
	matchOracle(t, testsize.Choose[uint64](40, 120), 0)
}

func TestRandomTrainingOnDevicesMatchesASerialOracle(t *testing.T) {
	matchOracle(t, testsize.Choose[uint64](25, 120), 2)
}

// matchOracle gives each rank up to maxDevices devices, over which it spreads most of its tensors.
func matchOracle(t *testing.T, runs uint64, maxDevices int) {
	seen := map[string]int{}
	for seed := range runs {
		r := randomRun(rand.New(rand.NewPCG(seed, 0)))
		want := solve(r)
		for _, results := range want.results {
			for _, got := range results {
				seen[fmt.Sprintf("failed %v, applied %v", got.failed, got.applied)]++
			}
		}

		cluster(t, r.ranks, horovod.Config{StallWarning: -1}, func(ctx context.Context, t *testing.T, self rank) {
			tr := &trainer{run: r, rank: self, random: rand.New(rand.NewPCG(seed, uint64(1+self.Rank())))}
			for range (int(seed) + self.Rank()) % (maxDevices + 1) {
				tr.devices = append(tr.devices, mockdevice.Open(t))
			}
			tr.start()
			tr.BroadcastParameters(ctx, tr.params, 0)
			for i, e := range r.epochs {
				assert.Contains(t, want.newest[i], tr.train(ctx, t, e), "seed %d, epoch %d", seed, i)
			}
			err, failures := tr.e.WaitAll(ctx), 0

			for i, expected := range want.results[self.Rank()] {
				assert.Equal(t, expected, *tr.results[i], "seed %d, rank %d, update %d", seed, self.Rank(), i)
				if expected.failed {
					failures++
				}
			}
			assert.Equal(t, failures, strings.Count(fmt.Sprint(err), `op "update"`), "seed %d: %v", seed, err)
			state := must(horovod.State(tr.local, tr.params))
			assert.ElementsMatch(t, slices.Collect(maps.Keys(want.state)), slices.Collect(maps.Keys(state)), "seed %d", seed)
			for name, expected := range want.state {
				assert.Equal(t, expected.Buffer(), mockdevice.Download(t, state[name]).Buffer(), "seed %d, rank %d: %s", seed, self.Rank(), name)
			}
			assert.Empty(t, self.logs.FilterMessageSnippet("drift").All(), "seed %d", seed)
		})
		require.False(t, t.Failed())
	}
	require.Len(t, seen, 3, "the runs have updates that are applied, that fail, and that overflow: %v", seen)
	t.Log(seen)
}
