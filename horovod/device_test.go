package horovod_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// placer makes the tensors of a program, with values that depend only on their order, and keeps them for comparing.
type placer struct {
	values  *rand.Rand
	place   func(*tensor.Tensor) *tensor.Tensor
	tensors []*tensor.Tensor
	outputs []*horovod.Output
}

func (p *placer) random(dtype tensor.DType, shape ...int) *tensor.Tensor {
	const period = 251
	t := tensor.Zeros(dtype, shape...)
	b := t.Buffer()
	for i := range min(b.Len(), period) {
		value := float64(p.values.IntN(40) - 4)
		if dtype.IsFloat() {
			value = p.values.NormFloat64()
		}
		kernel.Fill(b.Slice(i, i+1), value)
	}
	for filled := period * dtype.Size(); filled < len(b.Bytes()); filled *= 2 {
		copy(b.Bytes()[filled:], b.Bytes()[:filled])
	}
	p.tensors = append(p.tensors, p.place(t))
	return p.tensors[len(p.tensors)-1]
}

func (p *placer) output() *horovod.Output {
	p.outputs = append(p.outputs, new(horovod.Output))
	return p.outputs[len(p.outputs)-1]
}

func (p *placer) results(t *testing.T) (all [][]byte) {
	for _, out := range p.outputs {
		p.tensors = append(p.tensors, out.Tensor())
	}
	for _, x := range p.tensors {
		all = append(all, mockdevice.Download(t, x).Buffer().Bytes())
	}
	return all
}

// sameAsOnTheHost runs a program with all tensors on the host, all on a device, and each in a random place.
func sameAsOnTheHost(t *testing.T, ranks int, program func(ctx context.Context, r rank, p *placer)) {
	cluster(t, ranks, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		d, other := mockdevice.Open(t), mockdevice.Open(t)
		onHost := func(x *tensor.Tensor) *tensor.Tensor { return x }
		choices := rand.New(rand.NewPCG(1, uint64(r.Rank())))
		anywhere := func(x *tensor.Tensor) *tensor.Tensor {
			return []func(*tensor.Tensor) *tensor.Tensor{onHost, d.Upload, other.Upload}[choices.IntN(3)](x)
		}
		var want [][]byte
		for run, place := range []func(*tensor.Tensor) *tensor.Tensor{onHost, d.Upload, anywhere} {
			p := &placer{values: rand.New(rand.NewPCG(2, uint64(r.Rank()))), place: place}
			program(ctx, r, p)
			if !assert.NoError(t, r.e.WaitAll(ctx)) {
				return
			}
			got := p.results(t)
			if run == 0 {
				want = got
			}
			for i := range want {
				assert.True(t, bytes.Equal(want[i], got[i]), "run %d, rank %d, tensor %d: %v", run, r.Rank(), i, p.tensors[i])
			}
		}
	})
}

func pushReductions(ctx context.Context, r rank, p *placer, n int) {
	for i, opts := range [][]horovod.Option{
		nil, {horovod.Prescale(0.3)}, {horovod.Postscale(1.7)}, {horovod.Compress(tensor.F16)},
		{horovod.Compress(tensor.BF16), horovod.Prescale(3), horovod.Postscale(0.1)},
	} {
		dtype := []tensor.DType{tensor.F32, tensor.F32, tensor.F16, tensor.F64, tensor.F32}[i]
		x := p.random(dtype, n+1)
		r.AllReduce(ctx, fmt.Sprint("apart", i), p.random(dtype, n+1), x, collective.Average, opts...)
		r.AllReduce(ctx, fmt.Sprint("in place", i), x, x, collective.Sum, opts...)
		r.AllReduce(ctx, fmt.Sprint("shifted", i), x.Slice(1, n+1), x.Slice(0, n), collective.Max, opts...)
	}
}

func pushAllOperations(ctx context.Context, r rank, p *placer, n int) {
	pushReductions(ctx, r, p, n)
	group := []*tensor.Tensor{p.random(tensor.F32, 3), p.random(tensor.I32, n), p.random(tensor.F32, 0), p.random(tensor.BF16, 5)}
	r.GroupedAllReduce(ctx, "group", group, group, collective.Average)
	r.AllReduce(ctx, "adasum", p.random(tensor.F16, n), p.random(tensor.F16, n), horovod.Adasum, horovod.Prescale(0.5))
	r.AllGather(ctx, "gather", p.output(), p.random(tensor.I64, n*r.Rank(), 2))
	r.AllToAll(ctx, "swap", p.output(), p.random(tensor.F16, n*r.Size()), nil)

	for i := range 2 {
		r.Broadcast(ctx, fmt.Sprint("broadcast", i), p.random(tensor.F64, n), p.random(tensor.F64, n), r.Size()-1)
		from, to := r.Share(n)
		whole := p.random(tensor.F32, n, 2)
		r.ReduceScatter(ctx, fmt.Sprint("share", i), p.random(tensor.F32, to-from, 2), whole, collective.Sum)
		r.ReduceScatter(ctx, fmt.Sprint("share in place", i), whole.Slice(from, to), whole, collective.Average)
		r.AllGatherInto(ctx, fmt.Sprint("join", i), p.random(tensor.F32, n, 2), whole.Slice(from, to))
		r.AllGatherInto(ctx, fmt.Sprint("join in place", i), whole, whole.Slice(from, to))
	}
	for _, dtype := range []tensor.DType{tensor.F32, tensor.BF16} {
		table, indices, rows := p.random(dtype, 10+r.Rank(), 3), p.random(tensor.I32, 50), p.random(dtype, 50, 3)
		r.Gather(ctx, "look up", p.random(dtype, 50, 3), table, indices)
		r.Scatter(ctx, "spread", table, rows, indices)
	}
	if r.Size() > 1 {
		r.Send(ctx, "ring", p.random(tensor.F64, n), (r.Rank()+1)%r.Size())
		r.Recv(ctx, "ring", p.random(tensor.F64, n), (r.Rank()+r.Size()-1)%r.Size())
	}
}

func TestDeviceTensorsGetTheBitsOfHostOnes(t *testing.T) {
	for _, c := range []struct{ ranks, n int }{{1, 7}, {3, 2}, {3, 100}, {2, 40_000}} {
		t.Run(fmt.Sprintf("%d ranks, %d elements", c.ranks, c.n), func(t *testing.T) {
			sameAsOnTheHost(t, c.ranks, func(ctx context.Context, r rank, p *placer) { pushAllOperations(ctx, r, p, c.n) })
		})
	}
}

func TestDeviceTensorsOfManyPacks(t *testing.T) {
	sameAsOnTheHost(t, 2, func(ctx context.Context, r rank, p *placer) {
		const n = 1<<20 + 300_000
		x := p.random(tensor.F32, n+1)
		r.AllReduce(ctx, "scaled", p.random(tensor.F32, n+1), x, collective.Average, horovod.Prescale(0.3))
		r.AllReduce(ctx, "compressed", x.Slice(1, n+1), x.Slice(0, n), collective.Sum, horovod.Compress(tensor.F16), horovod.Postscale(2))
		if r.Rank() == 0 {
			r.Send(ctx, "long", x, 1)
		} else {
			r.Recv(ctx, "long", x, 0)
		}
	})
}

func TestDeviceTensorsWhileARankHasJoined(t *testing.T) {
	sameAsOnTheHost(t, 3, func(ctx context.Context, r rank, p *placer) {
		if r.Rank() != 1 {
			pushReductions(ctx, r, p, 40_000)
			r.AllReduce(ctx, "exact", p.random(tensor.I32, 40_000), p.random(tensor.I32, 40_000), collective.Average)
			r.AllGather(ctx, "gather", p.output(), p.random(tensor.F32, 5))
			from, to := r.Share(40_000)
			r.ReduceScatter(ctx, "share", p.random(tensor.F32, to-from), p.random(tensor.F32, 40_000), collective.Average)
		}
		_, err := r.Join(ctx)
		assert.NoError(t, err)
	})
}

func TestReplayedCallsOnDeviceTensors(t *testing.T) {
	sameAsOnTheHost(t, 2, func(ctx context.Context, r rank, p *placer) {
		graph, err := r.e.Record(ctx, func(ctx context.Context) error {
			pushAllOperations(ctx, r, p, 9)
			return nil
		})
		if assert.NoError(t, err) {
			graph.Replay(ctx)
			graph.Replay(ctx)
		}
	})
}

func TestSmallDeviceTensorsShareTheirWaits(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		d := mockdevice.Open(t)
		tensors := make([]*tensor.Tensor, 200)
		for i := range tensors {
			tensors[i] = d.Upload(floats(1, 2))
		}
		before := d.Mock.Counts()
		r.GroupedAllReduce(ctx, "all", tensors, tensors, collective.Sum)
		assert.NoError(t, r.e.WaitAll(ctx))
		after := d.Mock.Counts()
		assert.Equal(t, 2, after.Events-before.Events)
		assert.Equal(t, 400, after.Copies-before.Copies)
		r.want(ctx, t, mockdevice.Download(t, tensors[199]), 2, 4)
	})
}

func TestOnlyTheNamedRowsOfADeviceTableMove(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		const rows, width = 50_000, 8
		d := mockdevice.Open(t)
		table := d.Upload(tensor.New[float32](rows, width))
		indices := tensor.Wrap([]int64{7, rows + 7, 7, rows + 900}) // Each rank is asked twice for the rows that it has.
		served := []int{1, 2}[r.Rank()]
		looked := tensor.New[float32](4, width)

		before := d.Mock.Counts()
		r.Gather(ctx, "x", looked, table, indices)
		assert.NoError(t, r.e.WaitAll(ctx))
		assert.Equal(t, 2*served*width*4, d.Mock.Counts().Downloaded-before.Downloaded)

		before = d.Mock.Counts()
		r.Scatter(ctx, "x", table, looked, indices)
		assert.NoError(t, r.e.WaitAll(ctx))
		assert.Less(t, d.Mock.Counts().Uploaded-before.Uploaded, staging.Size(table.Buffer())/4, "it is cleared on the device")
		assert.Equal(t, before.Downloaded, d.Mock.Counts().Downloaded)
	})
}

func TestRunningOutOfDeviceMemoryFailsOneUseOnAllRanks(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		d := mockdevice.OpenWith(t, &mockdevice.Accelerator{Capacity: []int{0, 6000}[r.Rank()]})
		noRoom := func(v vars.Ref) {
			t.Helper()
			err := r.e.Wait(ctx, v)
			assertBlames(t, err, 1, "mock:0: taking")
			assert.ErrorIs(t, err, device.ErrOutOfMemory)
		}
		large, small := d.Zeros(tensor.F32, 2000), d.Zeros(tensor.F32, 1000)
		r.AllReduce(ctx, "x", large, large, collective.Sum)
		noRoom(large)

		var out horovod.Output
		r.AllGather(ctx, "y", &out, small)
		noRoom(&out)
		assert.Nil(t, out.Tensor())
		r.AllGather(ctx, "y", &out, small.Slice(0, 1))
		if assert.NoError(t, r.e.Wait(ctx, &out)) {
			assert.True(t, out.Tensor().OnDevice())
			r.want(ctx, t, mockdevice.Download(t, out.Tensor()), 0, 0)
		}

		for _, v := range []vars.Ref{large, small, &out} {
			r.e.Free(ctx, v, nil)
		}
		_ = r.e.WaitAll(ctx) // Its failures have been seen above.
		assert.Zero(t, d.Stats().InUse)
	})
}

func TestALostDeviceFailsItsUsesOnAllRanks(t *testing.T) {
	cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
		d := mockdevice.Open(t)
		x := d.Upload(floats(1))
		if r.Rank() == 1 {
			d.Mock.Lose(errBoom)
			assert.ErrorIs(t, device.CopyBuffer(ctx, x.Buffer(), floats(2).Buffer()), device.ErrLost)
		}
		r.AllReduce(ctx, "x", x, x, collective.Sum)
		err := r.e.Wait(ctx, x)
		assertBlames(t, err, 1, "boom")
		assert.ErrorIs(t, err, device.ErrLost)
		r.want(ctx, t, r.sum(ctx, "on the host", 1), 3)
	})
}

func TestAFaultInATransferEndsTheSessionWithItsCause(t *testing.T) {
	for name, push := range map[string]func(ctx context.Context, r rank, x *tensor.Tensor){
		"alone": func(ctx context.Context, r rank, x *tensor.Tensor) { r.AllReduce(ctx, "x", x, x, collective.Sum) },
		"fused": func(ctx context.Context, r rank, x *tensor.Tensor) {
			r.AllReduce(ctx, "x", x, x, collective.Sum, horovod.Prescale(2))
		},
		"send": func(ctx context.Context, r rank, x *tensor.Tensor) {
			if r.Rank() == 1 {
				r.Send(ctx, "x", x, 0)
			} else {
				r.Recv(ctx, "x", x, 1)
			}
		},
		"receive": func(ctx context.Context, r rank, x *tensor.Tensor) {
			if r.Rank() == 1 {
				r.Recv(ctx, "x", x, 0)
			} else {
				r.Send(ctx, "x", x, 1)
			}
		},
	} {
		for _, n := range []int{2, 1000} {
			t.Run(fmt.Sprint(name, n), func(t *testing.T) {
				cluster(t, 2, horovod.Config{}, func(ctx context.Context, t *testing.T, r rank) {
					d := mockdevice.Open(t)
					x := d.Upload(tensor.New[float32](n))
					if r.Rank() == 1 {
						d.Mock.FailNext(errBoom)
					}
					push(ctx, r, x)
					first := r.e.WaitAll(ctx)
					if r.Rank() == 1 {
						assert.ErrorContains(t, first, "boom")
					}
					err := r.e.Wait(ctx, r.sum(ctx, "next", 1))
					assertBlames(t, err, 1, "boom")
					assert.ErrorIs(t, err, collective.ErrAborted)
				})
			})
		}
	}
}
