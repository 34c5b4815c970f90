package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const (
	inputs, hiddenUnits = 2, 64
	batchSize           = 128 // on each rank
	learningRate        = 1
	stepsPerReport      = 100
)

// layer is fully connected. All its tensors are on the device.
type layer struct {
	name string
	// weights has a row for each input, and a last one of biases.
	weights, weightGradient *tensor.Tensor
	// in and out have a row for each point of a batch.
	in, out, outGradient *tensor.Tensor
}

func newLayer(d *device.Device, name string, in *tensor.Tensor, units int) layer {
	rows := in.Shape()[1] + 1
	return layer{
		name: name, weights: d.Empty(tensor.F32, rows, units), weightGradient: d.Empty(tensor.F32, rows, units),
		in: in, out: d.Empty(tensor.F32, batchSize, units), outGradient: d.Empty(tensor.F32, batchSize, units),
	}
}

// trainer is one rank's share of the training.
type trainer struct {
	*job
	e       *engine.Engine
	hvd     *horovod.Session
	kernels *kernels
	queue   *device.Queue

	hidden, output layer
	labels         *tensor.Tensor
}

func newTrainer(ctx context.Context, j *job, d *device.Device, e *engine.Engine, hvd *horovod.Session) (t *trainer, err error) {
	t = &trainer{job: j, e: e, hvd: hvd, labels: d.Empty(tensor.F32, batchSize, 1)}
	t.hidden = newLayer(d, "hidden", d.Empty(tensor.F32, batchSize, inputs), hiddenUnits)
	t.output = newLayer(d, "output", t.hidden.out, 1)
	if t.kernels, err = newKernels(d); err != nil {
		return nil, err
	}
	if t.queue, err = d.NewQueue("compute"); err != nil {
		return nil, err
	}

	random := rand.New(rand.NewPCG(1, 2))
	for _, l := range []layer{t.hidden, t.output} {
		if shape := l.weights.Shape(); hvd.Rank() == 0 {
			device.Copy(ctx, e, l.weights, randomWeights(random, shape[0], shape[1]))
		}
		hvd.Broadcast(ctx, l.name+" weights", l.weights, l.weights, 0)
	}
	return t, e.WaitAll(ctx)
}

func (t *trainer) train(ctx context.Context) error {
	for step := range t.steps {
		points, labels := newBatch(step, t.hvd.Rank())
		stepCtx, scope := t.e.Scope(ctx)
		t.forward(stepCtx, points)
		t.backward(stepCtx, labels, step == t.failStep && t.hvd.Rank() == t.hvd.Size()-1)
		t.update(stepCtx)

		// A step's scope reports its failure, from whichever rank. Its update was then skipped on all of them.
		err := scope.Wait(ctx)
		if cause, ok := errors.AsType[*collective.RankError](err); ok && t.canGoOn(err) {
			t.out.Printf("rank %d skips step %d: %v", t.hvd.Rank(), step, cause)
			continue
		}
		if err == nil && t.hvd.Rank() == 0 && step%stepsPerReport == 0 {
			err = t.printLoss(ctx, step, labels)
		}
		if err != nil {
			return fmt.Errorf("step %d: %w", step, err)
		}
	}
	return nil
}

// canGoOn tells whether a failure has left every rank and its device able to take the next step.
func (t *trainer) canGoOn(failure error) bool {
	return t.hvd.Err() == nil && !errors.Is(failure, device.ErrLost) && !errors.Is(failure, collective.ErrRankLost)
}

// push pushes kernels as one op, which ends when the device has run them.
func (t *trainer) push(ctx context.Context, name string, launch device.Launch, access ...vars.Access) {
	t.queue.Push(ctx, t.e, name, launch, access...)
}

func (t *trainer) forward(ctx context.Context, points *tensor.Tensor) {
	device.Copy(ctx, t.e, t.hidden.in, points)
	for _, l := range []layer{t.hidden, t.output} {
		rectifies := l == t.hidden
		t.push(ctx, l.name+" forward", t.kernels.forward(l, rectifies), vars.Read(l.in), vars.Read(l.weights), vars.Overwrite(l.out))
	}
}

// backward pushes in program order, and the engine finds what can overlap: the output layer's gradient travels while the
// device computes the hidden layer's.
func (t *trainer) backward(ctx context.Context, labels *tensor.Tensor, fails bool) {
	hidden, output := t.hidden, t.output
	device.Copy(ctx, t.e, t.labels, labels)
	t.push(ctx, "loss gradient", t.kernels.lossGradient(output, t.labels),
		vars.Read(output.out), vars.Read(t.labels), vars.Overwrite(output.outGradient))
	t.shareGradient(ctx, output, false)
	t.push(ctx, "output backward", t.kernels.inputGradient(output, hidden.outGradient),
		vars.Read(output.in), vars.Read(output.weights), vars.Read(output.outGradient), vars.Overwrite(hidden.outGradient))
	t.shareGradient(ctx, hidden, fails)
}

// shareGradient computes the gradient of a layer's weights, and averages it over the ranks. If the kernel fails on one,
// the gradient holds that error on all.
func (t *trainer) shareGradient(ctx context.Context, l layer, fails bool) {
	name := l.name + " gradient"
	t.push(ctx, name, t.kernels.weightGradient(l, fails), vars.Read(l.in), vars.Read(l.outGradient), vars.Overwrite(l.weightGradient))
	t.hvd.AllReduce(ctx, name, l.weightGradient, l.weightGradient, collective.Average)
}

// update is one op, so a gradient that has failed keeps both layers as they were. It is vars.Update that leaves the weights
// good when the op is skipped.
func (t *trainer) update(ctx context.Context) {
	t.push(ctx, "update", t.kernels.descend(learningRate, t.hidden, t.output),
		vars.Read(t.hidden.weightGradient), vars.Read(t.output.weightGradient), vars.Update(t.hidden.weights), vars.Update(t.output.weights))
}

func (t *trainer) download(ctx context.Context, x *tensor.Tensor) (*tensor.Tensor, error) {
	host := tensor.Zeros(x.DType(), x.Shape()...)
	device.Copy(ctx, t.e, host, x)
	return host, t.e.Wait(ctx, host)
}

func (t *trainer) printLoss(ctx context.Context, step int, labels *tensor.Tensor) error {
	scores, err := t.download(ctx, t.output.out)
	if err == nil {
		t.out.Printf("step %d: loss %.3f", step, meanLoss(tensor.Data[float32](scores), tensor.Data[float32](labels)))
	}
	return err
}

// accuracy is the share of new points that the network labels rightly.
func (t *trainer) accuracy(ctx context.Context) (float64, error) {
	const batches = 16
	right := 0
	for i := range batches {
		points, labels := newBatch(-1-i, 0)
		t.forward(ctx, points)
		scores, err := t.download(ctx, t.output.out)
		if err != nil {
			return 0, err
		}
		for point, score := range tensor.Data[float32](scores) {
			if (score > 0) == (tensor.Data[float32](labels)[point] == 1) {
				right++
			}
		}
	}
	return float64(right) / (batches * batchSize), nil
}
