package main

import (
	"context"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/tensor"
)

// source has a work-item for each of the n elements of a kernel's result. The matrices are in rows.
const source = `
kernel void forward(int n, global float *out, global const float *in, global const float *weights, int inputs, int units, int rectifies) {
	int i = get_global_id(0), point = i / units, unit = i % units;
	if (i >= n) return;
	float sum = weights[inputs * units + unit];
	for (int k = 0; k < inputs; k++) sum += in[point * inputs + k] * weights[k * units + unit];
	out[i] = rectifies ? max(sum, 0.0f) : sum;
}

// The loss is the mean cross-entropy of the scores' logistic function.
kernel void loss_gradient(int n, global float *gradient, global const float *scores, global const float *labels) {
	int i = get_global_id(0);
	if (i >= n) return;
	gradient[i] = (1 / (1 + exp(-scores[i])) - labels[i]) / n;
}

kernel void weight_gradient(int n, global float *gradient, global const float *in, global const float *out_gradient,
		int inputs, int units, int points) {
	int i = get_global_id(0), k = i / units, unit = i % units;
	if (i >= n) return;
	float sum = 0;
	for (int point = 0; point < points; point++) sum += (k < inputs ? in[point * inputs + k] : 1) * out_gradient[point * units + unit];
	gradient[i] = sum;
}

// This goes back through the rectifier that has given the input too.
kernel void input_gradient(int n, global float *gradient, global const float *in, global const float *weights,
		global const float *out_gradient, int inputs, int units) {
	int i = get_global_id(0), point = i / inputs, k = i % inputs;
	if (i >= n) return;
	float sum = 0;
	for (int unit = 0; unit < units; unit++) sum += weights[k * units + unit] * out_gradient[point * units + unit];
	gradient[i] = in[i] > 0 ? sum : 0;
}

kernel void descend(int n, global float *weights, global const float *gradient, float rate) {
	int i = get_global_id(0);
	if (i >= n) return;
	weights[i] -= rate * gradient[i];
}
`

const (
	groupSize = 32
	// impossibleGroupSize is more work-items than any device has in a work-group.
	impossibleGroupSize = 1 << 20
)

// kernels makes the launch functions of the network's ops, for one device.
type kernels struct{ program *opencl.Program }

func newKernels(d *device.Device) (*kernels, error) {
	program, err := opencl.Build(d, source)
	return &kernels{program}, err
}

// launch returns a function that launches a kernel for each element of result. Those are its first two arguments.
func (k *kernels) launch(name string, group int, result *tensor.Tensor, rest ...opencl.Arg) device.Launch {
	groups := (result.Len() + group - 1) / group
	grid := opencl.Grid{Global: []int{groups * group}, Local: []int{group}}
	args := append([]opencl.Arg{integer(result.Len()), opencl.Tensor(result)}, rest...)
	return func(_ context.Context, stream device.Stream) error {
		kernel, err := k.program.Kernel(name)
		if err != nil {
			return err
		}
		return kernel.Launch(stream, grid, args...)
	}
}

func integer(n int) opencl.Arg { return opencl.Scalar(int32(n)) }

func columns(matrix *tensor.Tensor) opencl.Arg { return integer(matrix.Shape()[1]) }

func (k *kernels) forward(l layer, rectifies bool) device.Launch {
	flag := integer(0)
	if rectifies {
		flag = integer(1)
	}
	return k.launch("forward", groupSize, l.out, opencl.Tensor(l.in), opencl.Tensor(l.weights), columns(l.in), columns(l.out), flag)
}

func (k *kernels) lossGradient(l layer, labels *tensor.Tensor) device.Launch {
	return k.launch("loss_gradient", groupSize, l.outGradient, opencl.Tensor(l.out), opencl.Tensor(labels))
}

// weightGradient asks for what the device cannot do, if it is to fail.
func (k *kernels) weightGradient(l layer, fails bool) device.Launch {
	group := groupSize
	if fails {
		group = impossibleGroupSize
	}
	return k.launch("weight_gradient", group, l.weightGradient,
		opencl.Tensor(l.in), opencl.Tensor(l.outGradient), columns(l.in), columns(l.out), integer(batchSize))
}

func (k *kernels) inputGradient(l layer, gradient *tensor.Tensor) device.Launch {
	return k.launch("input_gradient", groupSize, gradient,
		opencl.Tensor(l.in), opencl.Tensor(l.weights), opencl.Tensor(l.outGradient), columns(l.in), columns(l.out))
}

// descend launches a kernel for each layer.
func (k *kernels) descend(rate float32, layers ...layer) device.Launch {
	return func(ctx context.Context, stream device.Stream) error {
		for _, l := range layers {
			launch := k.launch("descend", groupSize, l.weights, opencl.Tensor(l.weightGradient), opencl.Scalar(rate))
			if err := launch(ctx, stream); err != nil {
				return err
			}
		}
		return nil
	}
}
