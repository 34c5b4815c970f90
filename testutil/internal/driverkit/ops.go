package driverkit

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// stack is package device and an engine, on top of the accelerator.
type stack struct {
	*run
	ctx    context.Context
	device *device.Device
	engine *engine.Engine
}

func (r *run) stack() *stack {
	d, err := device.New("tested", r.accelerator, device.Config{})
	r.must("device.New", err)
	r.closeAccelerator = d.Close
	e, err := engine.New(engine.Config{})
	r.must("engine.New", err)
	s := &stack{run: r, ctx: context.Background(), device: d, engine: e}
	r.atEnd(func() { _ = e.Close(s.ctx) }) // It repeats the failures that a case has caused.
	return s
}

func (s *stack) queue() *device.Queue {
	q, err := s.device.NewQueue("queue")
	s.must("NewQueue", err)
	return q
}

// read returns the bytes of a tensor, once its ops have ended.
func (s *stack) read(x *tensor.Tensor) ([]byte, error) {
	host := tensor.Zeros(tensor.U8, x.Len())
	device.Copy(s.ctx, s.engine, host, x)
	err := s.engine.Wait(s.ctx, host)
	return tensor.Data[uint8](host), err
}

func (s *stack) tensorHolds(what string, x *tensor.Tensor, want []byte) {
	got, err := s.read(x)
	s.must(what, err)
	s.same(what, got, want)
}

// filled returns a device tensor that holds a pattern.
func (s *stack) filled(seed, size int) *tensor.Tensor {
	x := s.device.Empty(tensor.U8, size)
	device.Copy(s.ctx, s.engine, x, tensor.Wrap(pattern(seed, size)))
	s.must("a copy to the device", s.engine.Wait(s.ctx, x))
	return x
}

// pushHook pushes an op that writes x and calls a hook, and returns once that has been called.
func (s *stack) pushHook(q *device.Queue, hook Hook, x vars.Ref) (end func()) {
	ends := make(chan func(), 1)
	s.engine.Push(s.ctx, q.Op("hook", func(_ context.Context, stream device.Stream) error {
		s.catch(func() { ends <- s.add(hook, stream) })
		return nil
	}), vars.Write(x))
	return <-ends
}

// pushCopy pushes an op of a queue that copies within the device.
func (s *stack) pushCopy(q *device.Queue, dst, src *tensor.Tensor) {
	s.engine.Push(s.ctx, q.Op("copy", func(_ context.Context, stream device.Stream) error {
		to, dstErr := s.device.Locate(dst.Buffer())
		from, srcErr := s.device.Locate(src.Buffer())
		if err := errors.Join(dstErr, srcErr); err != nil {
			return err
		}
		return stream.Copy(to, from, src.Len())
	}), vars.Read(src), vars.Overwrite(dst))
}

// copyOps takes data along each way that device.Copy has, with no wait in between.
func copyOps(r *run) {
	s := r.stack()
	for _, size := range []int{1, 4099, staging.PieceBytes + 5} {
		data := pattern(size, size)
		pageLocked, err := s.device.PageLocked(tensor.U8, size)
		s.must("PageLocked", err)
		first, second := s.device.Empty(tensor.U8, size), s.device.Empty(tensor.U8, size+3)
		third := s.device.Empty(tensor.U8, size)
		from := tensor.Wrap(data)
		for _, to := range []*tensor.Tensor{first, second.Slice(3, size+3), second.Slice(1, size+1), pageLocked, third} {
			device.Copy(s.ctx, s.engine, to, from)
			from = to
		}
		s.tensorHolds(fmt.Sprintf("%d bytes, after a chain of copy ops", size), third, data)
		s.engine.Free(s.ctx, pageLocked, nil)
		s.must("WaitAll", s.engine.WaitAll(s.ctx))
	}
}

// pooledZeros has the pool hand out a block that holds another tensor's data.
func pooledZeros(r *run) {
	const size = 70001
	s := r.stack()
	s.engine.Free(s.ctx, s.filled(1, size), nil)
	s.must("WaitAll", s.engine.WaitAll(s.ctx))
	zeros := s.device.Zeros(tensor.U8, size)
	s.tensorHolds("zeros in a block that has been used", zeros, make([]byte, size))
	s.engine.Free(s.ctx, zeros, nil)
	s.must("WaitAll", s.engine.WaitAll(s.ctx))
	s.device.Trim()
	s.tensorHolds("a tensor, after the pool was trimmed", s.filled(2, size), pattern(2, size))
}

func opRunningOut(r *run) {
	s := r.stack()
	_, err := s.read(s.device.Empty(tensor.U8, tooManyBytes).Slice(0, 1))
	s.ranOut("a copy from a tensor that is too large", err)
	s.tensorHolds("a tensor, after memory has run out", s.filled(1, 100), pattern(1, 100))
}

func heldOp(r *run) {
	s := r.stack()
	held, free := s.queue(), s.queue()
	x, dst, src := new(vars.Var), s.filled(1, 100), s.filled(2, 100)
	release := s.pushHook(held, s.Hold, x)
	var released atomic.Bool
	wait := s.background(func() {
		s.must("the held op", s.engine.Wait(s.ctx, x))
		s.require(released.Load(), "an op has ended while its work was held")
	})
	s.pushCopy(free, dst, src)
	s.must("an op, while another queue is held", s.engine.Wait(s.ctx, dst))
	settle()
	released.Store(true)
	release()
	wait()
	s.tensorHolds("the result of a queue's op", dst, pattern(2, 100))
}
