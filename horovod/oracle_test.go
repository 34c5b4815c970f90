package horovod_test

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/ops/optim"
	"github.com/varflow/varflow/tensor"
)

// oracle is a run with one model, no engine and no session. It does the manual's arithmetic one number at a time,
// rounding where a rank would. Only the formulas are the library's, and package optim tests those.
type oracle struct {
	*run
	local       *optim.Optimizer
	scale, good float64

	state   map[string]*tensor.Tensor
	results [][]result // by rank
	newest  [][]int    // by epoch: the ranks that Join may return
}

func solve(r *run) *oracle {
	o := &oracle{run: r, local: r.newLocal(), scale: 1, results: make([][]result, r.ranks)}
	o.state = map[string]*tensor.Tensor{"__kvstore__/rate": tensor.New[float64](), "__kvstore__/loss_scale": tensor.New[float64](2)}
	if r.cfg.LossScaling != nil {
		o.scale = r.cfg.LossScaling.Initial
	}
	for _, name := range trainedNames {
		o.state[name] = r.newWeights(1)
		maps.Copy(o.state, must(stepper.Of(o.local).Key(name, o.state[name])).Named())
	}
	if r.tie != notTied {
		o.state["tied"] = o.state["a"]
	}
	if r.frozen {
		o.state["frozen"] = r.newWeights(1)
	}
	for _, e := range r.epochs {
		o.epoch(e)
	}
	return o
}

func (o *oracle) epoch(e epoch) {
	windows := make([][][]pass, o.ranks) // the passes of each rank's updates
	updates := 0
	for rank, passes := range e.passes {
		first := 0
		for i, p := range passes {
			if p.flush || i+1-first == o.passes[rank] || i+1 == len(passes) {
				windows[rank], first = append(windows[rank], passes[first:i+1]), i+1
			}
		}
		updates = max(updates, len(windows[rank]))
	}
	for k := range updates {
		active := make([][]pass, o.ranks)
		for rank := range active {
			if k < len(windows[rank]) {
				active[rank] = windows[rank][k]
			}
		}
		got := o.update(active)
		for rank := range active {
			if active[rank] != nil {
				o.results[rank] = append(o.results[rank], got)
			}
		}
	}

	var newest []int
	for rank := range windows {
		if len(windows[rank]) == updates {
			newest = append(newest, rank)
		}
	}
	o.newest = append(o.newest, newest)
	if e.newRate != 0 {
		setValues(o.state["__kvstore__/rate"], []float64{must(e.newRate, o.local.SetLearningRate(e.newRate))})
	}
}

// update takes each rank's passes, or nil for a rank that has joined.
func (o *oracle) update(active [][]pass) result {
	for _, p := range slices.Concat(active...) {
		if p.failing != "" || p.cancelled {
			return result{failed: true}
		}
	}
	combined := map[string][]float64{}
	var norms []float64
	for _, name := range trainedNames {
		if values, used := o.combine(name, active); used {
			combined[name] = values
			norms = append(norms, math.Sqrt(dot(values, values)))
		}
	}
	norm := math.Sqrt(dot(norms, norms)) / o.scale
	if math.IsNaN(norm) || math.IsInf(norm, 0) {
		if o.scale == 1 {
			return result{failed: true}
		}
		o.setScale(o.scale/2, 0)
		return result{norm: math.Inf(1)}
	}

	factor := 1 / o.scale
	if o.cfg.ClipNorm > 0 && norm > o.cfg.ClipNorm {
		factor *= o.cfg.ClipNorm / norm
	}
	for name, values := range combined {
		grad := tensor.Zeros(kernel.Wide(o.grads), weightsInTensor)
		for i := range values {
			values[i] *= rounded(grad.DType(), factor)
		}
		setValues(grad, values)
		must(0, o.local.Update(context.Background(), name, grad, o.state[name]))
	}
	if scaling := o.cfg.LossScaling; scaling != nil && int(o.good+1) == scaling.GrowEvery {
		o.setScale(2*o.scale, 0)
	} else if scaling != nil {
		o.setScale(o.scale, o.good+1)
	}
	return result{applied: true, norm: norm}
}

func (o *oracle) setScale(scale, good float64) {
	o.scale, o.good = scale, good
	setValues(o.state["__kvstore__/loss_scale"], []float64{scale, good})
}

func rounded(dtype tensor.DType, x float64) float64 {
	switch dtype {
	case tensor.F16:
		return float64(tensor.ToFloat16(float32(x)).Float32())
	case tensor.BF16:
		return float64(tensor.ToBFloat16(float32(x)).Float32())
	case tensor.F32:
		return float64(float32(x))
	}
	return x
}

// sumOfPasses returns one rank's gradient of one tensor.
func (o *oracle) sumOfPasses(name string, passes []pass) (sum []float64, used bool) {
	sum = make([]float64, weightsInTensor)
	for _, p := range passes {
		addends := p.grads[name]
		if name == "a" {
			addends = slices.Concat(addends, p.grads["tied"])
		}
		for i, x := range addends {
			i %= weightsInTensor
			sum[i], used = rounded(kernel.Wide(o.grads), sum[i]+rounded(o.grads, x*o.scale)), true
		}
	}
	return sum, used
}

// combine returns the ranks' gradient of one tensor.
func (o *oracle) combine(name string, active [][]pass) (combined []float64, used bool) {
	wire := cmp.Or(o.wire, kernel.Wide(o.grads))
	if o.wire != 0 && o.grads.Size() == 2 {
		wire = o.grads
	}
	sums, ranks := make([][]float64, o.ranks), 0.0
	for rank, passes := range active {
		sum, usedHere := o.sumOfPasses(name, passes)
		sums[rank], used = sum, used || usedHere
		if passes != nil {
			ranks++
		}
	}

	wide := kernel.Wide(wire)
	combined = make([]float64, weightsInTensor)
	if o.cfg.ReduceOp == horovod.Adasum {
		combined, sums = adasumOf(wide, sums), nil
	}
	for i := range combined {
		for _, sum := range sums {
			combined[i] = rounded(wide, combined[i]+rounded(wire, sum[i]))
		}
		if o.cfg.ReduceOp == collective.Average {
			combined[i] = rounded(wide, combined[i]/ranks)
		}
		combined[i] = rounded(wide, rounded(wire, combined[i])*rounded(wide, o.postscale))
	}
	return combined, used
}

func adasumOf(dtype tensor.DType, ranks [][]float64) []float64 {
	if len(ranks) == 1 {
		return ranks[0]
	}
	half := 1
	for 2*half < len(ranks) {
		half *= 2
	}
	a, b := adasumOf(dtype, ranks[:half]), adasumOf(dtype, ranks[half:])
	weight := func(x []float64) float64 {
		if dot(x, x) == 0 {
			return 1
		}
		return 1 - dot(a, b)/(2*dot(x, x))
	}
	sum := make([]float64, len(a))
	for i := range sum {
		sum[i] = rounded(dtype, float64(weight(a)*a[i])+float64(weight(b)*b[i]))
	}
	return sum
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += float64(a[i] * b[i])
	}
	return sum
}
