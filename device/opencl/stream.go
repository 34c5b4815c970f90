package opencl

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/varflow/varflow/device"
)

// stream implements device.Stream with an in-order queue.
//
// It keeps the event of every command, because nothing else shows a fault: a marker that is enqueued after a command has
// failed succeeds, and so does clFinish. It uses no callbacks, which a fault may drop.
type stream struct {
	accelerator *accelerator
	queue       CommandQueue
	// shared says that others have the queue's handle, so that it may hold commands of which the stream has no event.
	shared bool

	unrecorded []command
	last       *event
	// enqueued is where a call stores its command's event. It is here so that no call allocates memory for it.
	enqueued Event
}

func streamOf(s device.Stream) (*stream, error) {
	own, ok := s.(*stream)
	if !ok {
		return nil, fmt.Errorf("a %T is not a stream of an OpenCL device", s)
	}
	return own, nil
}

// The slice of a copy is of mapped memory, and not Go's, so the command may use it after the call has returned.

func (s *stream) Upload(dst device.Address, src []byte) error {
	return s.transfer(&s.accelerator.cl.write, dst, src)
}

func (s *stream) Download(dst []byte, src device.Address) error {
	return s.transfer(&s.accelerator.cl.read, src, dst)
}

func (s *stream) transfer(f *function, at device.Address, host []byte) error {
	return s.keep(f.name, f.call(uintptr(s.queue), uintptr(at.Handle), clFalse, uintptr(at.Offset), uintptr(len(host)),
		uintptr(unsafe.Pointer(unsafe.SliceData(host))), 0, 0, uintptr(unsafe.Pointer(&s.enqueued))))
}

func (s *stream) Copy(dst, src device.Address, size int) error {
	f := &s.accelerator.cl.copy
	return s.keep(f.name, f.call(uintptr(s.queue), uintptr(src.Handle), uintptr(dst.Handle), uintptr(src.Offset), uintptr(dst.Offset),
		uintptr(size), 0, 0, uintptr(unsafe.Pointer(&s.enqueued))))
}

// keep takes the result of a call that enqueues a command, and keeps the command if there is one.
func (s *stream) keep(name string, err error) error {
	if err != nil {
		return s.accelerator.failure(err)
	}
	s.unrecorded = append(s.unrecorded, command{name, s.enqueued})
	return nil
}

func (s *stream) Record() device.Event {
	var markerErr error
	if s.shared {
		markerErr = s.keep("the queue's work", s.accelerator.cl.marker.call(uintptr(s.queue), 0, 0, uintptr(unsafe.Pointer(&s.enqueued))))
		if markerErr != nil {
			_ = s.accelerator.cl.finish.call(uintptr(s.queue)) // Nothing else is left that shows when the others' commands have ended.
		}
	}
	flushErr := s.accelerator.failure(s.accelerator.cl.flush.call(uintptr(s.queue)))
	s.last = &event{accelerator: s.accelerator, previous: s.last, commands: s.unrecorded, recordErr: errors.Join(markerErr, flushErr)}
	s.unrecorded = nil
	return s.last
}

func (s *stream) Close() error {
	if s.queue == 0 {
		return nil
	}
	queue := s.queue
	s.queue = 0
	return s.accelerator.cl.releaseQueue.call(uintptr(queue))
}
