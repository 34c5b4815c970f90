package horovod

import (
	"slices"
	"sync"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Output receives a result whose size is known only when its op has run. It is a variable, so later ops can declare it.
// The zero value is ready to use. The result lives where the op's source does: on the host, or on its device.
//
// Call its methods inside an op that declares it, in Engine.Do, or when nothing is pending on it. A later op that
// writes it may reuse the memory.
type Output struct {
	vars.Var
	room   tensor.Buffer
	tensor *tensor.Tensor
	counts []int

	hasRelease sync.Once
}

// Tensor returns the result, guarded by the output's variable. It is nil until an op has succeeded.
func (o *Output) Tensor() *tensor.Tensor { return o.tensor }

// Counts returns the number of rows that came from each rank.
func (o *Output) Counts() []int { return o.counts }

// fill has write fill a buffer for these rows, which lives where src does, and makes that the result. src, which may be the
// last result, is left whole. If write fails, no new memory is kept, or each later call would need as much.
func (o *Output) fill(l layout, counts []int, src tensor.Buffer, write func(dst tensor.Buffer) error) error {
	shape := slices.Clone(l.shape)
	for _, n := range counts {
		shape[0] += n
	}
	n, room := product(shape), o.room
	fits := room.DType() == l.dtype && room.Len() >= n && staging.DeviceOf(room) == staging.DeviceOf(src)
	isNew := !fits || staging.Overlap(room, src)
	if isNew {
		room = staging.NewBeside(src, l.dtype, n)
	}
	if err := write(room.Slice(0, n)); err != nil {
		if isNew {
			staging.Release(room)
		}
		return err
	}
	// A room that is replaced is left to the garbage collector, since later ops may have been pushed on the last result.
	o.room, o.tensor, o.counts = room, tensor.On(o, room.Slice(0, n), shape...), counts
	return nil
}

// releaseOnFree has the engine's Free of the output give its device memory back.
func (o *Output) releaseOnFree() {
	o.hasRelease.Do(func() { (*dep.Var)(&o.Var).SetMemory(dep.ReleaseFunc(func() { staging.Release(o.room) })) })
}
