package driverkit

import (
	"context"
	"errors"
	"strings"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/vars"
)

func (r *run) hasCause(what string, err error) {
	r.require(err != nil, "%s has not reported the fault", what)
	r.require(strings.Contains(err.Error(), r.Cause), "%s has given %q: want the cause, %q", what, err, r.Cause)
}

// faulted requires the error of a fault that leaves the device usable.
func (r *run) faulted(what string, err error) {
	r.hasCause(what, err)
	r.require(!errors.Is(err, device.ErrLost), "%s wraps device.ErrLost, for a fault that does not last: %w", what, err)
}

func (r *run) lostBy(what string, err error) {
	r.hasCause(what, err)
	r.require(errors.Is(err, device.ErrLost), "%s does not wrap device.ErrLost: %w", what, err)
}

// faultWhilePending strikes while a Wait blocks. That is when a driver that relies on a callback hangs.
func faultWhilePending(r *run) {
	s, other, b := r.stream(), r.stream(), r.block(100)
	ahead, beside, behind := r.trip(1, 100), r.trip(2, 100), r.trip(3, 100)
	r.start(s, ahead)
	aheadEvent := s.Record()
	settle()
	strike := r.add(r.Fault, s)
	r.start(s, beside)
	faulty := s.Record()
	r.start(s, behind)
	behindEvent := s.Record()
	wait := r.background(func() { r.faulted("the Wait of an event after a fault", faulty.Wait()) })
	settle()
	strike()
	wait()
	r.must("the Wait of an event ahead of a fault", aheadEvent.Wait())
	r.same("work ahead of a fault", ahead.to, ahead.want)
	// OpenCL may drop what is queued behind a fault. That is allowed, but not in silence.
	if behindEvent.Wait() == nil {
		r.same("work behind a fault, whose Wait has succeeded", behind.to, behind.want)
	}
	r.must("the Wait of a later event, which must not report the fault again", s.Record().Wait())
	r.works(s, "a block, on the stream that had a fault", b, 4)
	r.works(other, "a block, after a fault of another stream", b, 5)
}

// faultBeforeRecord has the fault over before the event is made. A driver that looks only at its last command misses it.
func faultBeforeRecord(r *run) {
	s, t, b := r.stream(), r.trip(1, 100), r.block(100)
	strike := r.add(r.Fault, s)
	strike()
	settle()
	// A driver may refuse work until it has reported the fault.
	_ = s.Upload(t.through, t.from)
	faulty, next := s.Record(), s.Record()
	_ = next.Wait()
	r.faulted("the Wait of an event that was recorded after a fault", faulty.Wait())
	r.works(s, "a block, on the stream that had a fault", b, 2)
}

// strikeOn calls strike from an op of the queue, so that it overlaps no call of the queue's stream. That op may fail in any
// way, and is refused if the fault has come by itself and has lost the device.
func (s *stack) strikeOn(q *device.Queue, strike func()) {
	v := new(vars.Var)
	s.engine.Push(s.ctx, q.Op("strike", func(context.Context, device.Stream) error {
		s.catch(strike)
		return nil
	}), vars.Overwrite(v))
	_ = s.engine.Wait(s.ctx, v)
}

func faultyOp(r *run) {
	s := r.stack()
	q, x, dst, src := s.queue(), new(vars.Var), s.filled(1, 100), s.filled(2, 100)
	strike := s.pushHook(q, s.Fault, x)
	s.strikeOn(q, strike)
	s.faulted("the op", s.engine.Wait(s.ctx, x))
	s.must("the device, after a fault that does not last", s.device.Err())
	s.pushCopy(q, dst, src)
	s.tensorHolds("the result of the queue's next op", dst, pattern(2, 100))
}

// lastingFault is one case for the driver and the ops, because a process may be able to lose a device only once.
func lastingFault(r *run) {
	s := r.stack()
	q, other, bare, t := s.queue(), s.queue(), r.stream(), r.trip(1, 100)
	x, pending, later, src := new(vars.Var), s.filled(1, 100), s.filled(2, 100), s.filled(3, 100)
	r.lost = true
	strike := s.pushHook(q, s.LastingFault, x)
	s.pushCopy(q, pending, src)
	settle()
	s.strikeOn(q, strike)
	s.lostBy("the op", s.engine.Wait(s.ctx, x))
	s.lostBy("an op that was pending", s.engine.Wait(s.ctx, pending))
	s.lostBy("the device's Err", s.device.Err())
	s.pushCopy(other, later, src)
	s.lostBy("a later op of another queue", s.engine.Wait(s.ctx, later))
	_, err := s.read(src)
	s.lostBy("a later copy", err)

	err = errors.Join(bare.Upload(t.through, t.from), bare.Record().Wait())
	r.require(errors.Is(err, device.ErrLost), "an upload on another stream has given %v: want an error that wraps device.ErrLost", err)
}
