package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/blas"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/examples/internal/mnistdata"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/ops/linalg"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const (
	hiddenUnits = 128
	seed        = 1
)

type network struct{ hidden, output layer }

type layer struct{ weights, bias horovod.Parameter }

func newNetwork() *network {
	return &network{newLayer("hidden", mnistdata.Pixels, hiddenUnits), newLayer("output", hiddenUnits, mnistdata.Classes)}
}

func newLayer(name string, in, out int) layer {
	return layer{newParameter(name+".weights", in, out), newParameter(name+".bias", out)}
}

func newParameter(name string, shape ...int) horovod.Parameter {
	return horovod.Parameter{Name: name, Value: tensor.New[float32](shape...), Grad: tensor.New[float32](shape...)}
}

func (n *network) params() []horovod.Parameter {
	return []horovod.Parameter{n.hidden.weights, n.hidden.bias, n.output.weights, n.output.bias}
}

// randomize pushes He's initialization of the weights.
func (n *network) randomize(ctx context.Context, e *engine.Engine) {
	for i, w := range []*tensor.Tensor{n.hidden.weights.Value, n.output.weights.Value} {
		e.Push(ctx, ops.Op{Name: "randomize", Run: func(context.Context) error {
			random, spread := rand.New(rand.NewPCG(uint64(i), seed<<32)), math.Sqrt(2/float64(w.Shape()[0]))
			data := tensor.Data[float32](w)
			for j := range data {
				data[j] = float32(spread * random.NormFloat64())
			}
			return nil
		}}, vars.Overwrite(w))
	}
}

// forward pushes the ops that compute p.logits from p.images.
func (n *network) forward(ctx context.Context, e *engine.Engine, p *pass) {
	linalg.MatMul(ctx, e, p.hidden, p.images, n.hidden.weights.Value)
	linalg.AddRow(ctx, e, p.hidden, n.hidden.bias.Value)
	e.Push(ctx, ops.Op{Name: "relu", Run: p.relu}, vars.Write(p.hidden))
	linalg.MatMul(ctx, e, p.logits, p.hidden, n.output.weights.Value)
	linalg.AddRow(ctx, e, p.logits, n.output.bias.Value)
}

// backward pushes the ops that compute the layer's gradients.
func (l *layer) backward(ctx context.Context, e *engine.Engine, input, dOutput *tensor.Tensor) {
	linalg.Gemm(ctx, e, l.weights.Grad, blas.Trans, blas.NoTrans, 1, input, dOutput, 0)
	linalg.SumRows(ctx, e, l.bias.Grad, dOutput)
}

func (n *network) hash(ctx context.Context, e *engine.Engine) ([]byte, error) {
	h := sha256.New()
	for _, p := range n.params() {
		err := e.Do(ctx, func(context.Context) error {
			return binary.Write(h, binary.LittleEndian, tensor.Data[float32](p.Value))
		}, vars.Read(p.Value))
		if err != nil {
			return nil, err
		}
	}
	return h.Sum(nil), nil
}

// accuracy returns the share of the set that the network gets right.
func (n *network) accuracy(ctx context.Context, e *engine.Engine, set *mnistdata.Set) (float64, error) {
	p := newPass(set.Len())
	for i := range set.Len() {
		p.set(i, set, i)
	}
	n.forward(ctx, e, p)
	if err := e.Wait(ctx, p.logits); err != nil {
		return 0, err
	}
	right := 0
	for i, label := range set.Labels {
		if logits := p.row(p.logits, i); slices.Index(logits, slices.Max(logits)) == int(label) {
			right++
		}
	}
	return float64(right) / float64(set.Len()), nil
}
