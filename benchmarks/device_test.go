package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	_ "github.com/varflow/varflow/device/opencl"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/tensor"
)

// deviceRank is one of two ranks, each with a device of its own.
type deviceRank struct {
	*testing.B
	group  *collective.Group
	device *device.Device
	// The peers copy with the driver's own calls, and their memory is not counted as the device's staging.
	stream device.Stream
	host   []byte
}

func onDeviceRanks(b *testing.B, hostBytes int, rank func(ctx context.Context, r deviceRank) error) {
	if _, err := device.Drivers()["opencl"].List(); err != nil {
		b.Skip(err)
	}
	require.NoError(b, collective.RunLocal(b.Context(), 2, func(ctx context.Context, g *collective.Group) (err error) {
		r := deviceRank{B: b, group: g}
		if r.device, err = device.Open("opencl", device.Config{}); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, r.device.Close()) }()
		driver := r.device.Accelerator()
		if r.stream, err = driver.NewStream(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, r.stream.Close()) }()
		if r.host, err = driver.AllocPageLocked(hostBytes); err != nil {
			return err
		}
		defer driver.FreePageLocked(r.host)
		return rank(ctx, r)
	}))
}

// copyBare starts a copy of each tensor from or to its place in the host memory, and waits once.
func (r deviceRank) copyBare(tensors []*tensor.Tensor, toHost bool) error {
	var errs []error
	rest := r.host
	for _, t := range tensors {
		place := rest[:t.Len()*t.DType().Size()]
		rest = rest[len(place):]
		at, err := r.device.Locate(t.Buffer())
		if err == nil && toHost {
			err = r.stream.Download(place, at)
		} else if err == nil {
			err = r.stream.Upload(at, place)
		}
		errs = append(errs, err)
	}
	return errors.Join(append(errs, r.stream.Record().Wait())...)
}

// race runs ours and the peer in turn, and has rank 0 report their medians. Both take the maximum of the ranks' values, so
// that result, which begins as the rank's number, must end as 1.
func (r deviceRank) race(ctx context.Context, result *tensor.Tensor, ours, peer func() error) error {
	last := result.Buffer().Slice(result.Len()-1, result.Len())
	value := []float32{float32(r.group.Rank())}
	if err := device.CopyBuffer(ctx, last, tensor.BufferOf(value)); err != nil {
		return err
	}
	var times [2][]time.Duration
	for round := range r.N + 1 { // The first warms up.
		for side, run := range []func() error{ours, peer} {
			if err := r.group.Barrier(ctx); err != nil {
				return err
			}
			start := time.Now()
			if err := errors.Join(run(), r.group.Barrier(ctx)); err != nil {
				return err
			}
			times[side] = append(times[side], time.Since(start))
			if round > 0 || side > 0 {
				continue
			}
			if err := device.CopyBuffer(ctx, tensor.BufferOf(value), last); err != nil || value[0] != 1 {
				return errors.Join(err, fmt.Errorf("the maximum is %v", value[0]))
			}
		}
	}
	if r.group.Rank() == 0 {
		median := func(d []time.Duration) float64 { return float64(slices.Sorted(slices.Values(d[1:]))[r.N/2]) }
		r.ReportMetric(median(times[0]), "ns/op")
		r.ReportMetric(median(times[1]), "peer-ns/op")
		r.ReportMetric(median(times[0])/median(times[1]), "x-peer")
		r.ReportMetric(float64(r.device.Stats().PeakPageLocked)/(1<<20), "staging-MiB")
	}
	return nil
}

// BenchmarkDeviceAllReduce compares a staged all-reduce of 64 MiB with copying all of it to page-locked memory, reducing it
// there and copying it back.
func BenchmarkDeviceAllReduce(b *testing.B) {
	const size = 64 << 20
	onDeviceRanks(b, size, func(ctx context.Context, r deviceRank) error {
		x, host := r.device.Zeros(tensor.F32, size/4), tensor.BufferOfBytes(tensor.F32, r.host)
		return r.race(ctx, x,
			func() error { return r.group.AllReduce(ctx, x.Buffer(), x.Buffer(), collective.Max) },
			func() error {
				all := []*tensor.Tensor{x}
				return errors.Join(r.copyBare(all, true), r.group.AllReduce(ctx, host, host, collective.Max), r.copyBare(all, false))
			})
	})
}

// BenchmarkDeviceSmallTensors compares the named all-reduces of 200 device tensors of 4 KiB with that of one host tensor of
// as many bytes, plus a copy of each of the 200 each way.
func BenchmarkDeviceSmallTensors(b *testing.B) {
	const count, size = 200, 4 << 10
	onDeviceRanks(b, count*size, func(ctx context.Context, r deviceRank) error {
		e, err := engine.New(engine.Config{})
		if err != nil {
			return err
		}
		defer e.Close(ctx)
		s, err := horovod.New(ctx, e, r.group, horovod.Config{})
		if err != nil {
			return err
		}
		defer s.Close(ctx)

		names, tensors := make([]string, count), make([]*tensor.Tensor, count)
		for i := range tensors {
			names[i], tensors[i] = fmt.Sprint("small ", i), r.device.Zeros(tensor.F32, size/4)
		}
		whole := tensor.Wrap(tensor.Elements[float32](tensor.BufferOfBytes(tensor.F32, r.host)))
		return r.race(ctx, tensors[count-1],
			func() error {
				for i, t := range tensors {
					s.AllReduce(ctx, names[i], t, t, collective.Max)
				}
				return e.WaitAll(ctx)
			},
			func() error {
				err := r.copyBare(tensors, true)
				s.AllReduce(ctx, "whole", whole, whole, collective.Max)
				return errors.Join(err, e.WaitAll(ctx), r.copyBare(tensors, false))
			})
	})
}
