package opencl

import (
	"errors"
	"fmt"

	"github.com/varflow/varflow/device"
)

// These are OpenCL's own handles. From cgo, convert one as in Context(unsafe.Pointer(context)).
type (
	// Context is a cl_context.
	Context uintptr
	// DeviceID is a cl_device_id.
	DeviceID uintptr
	// CommandQueue is a cl_command_queue.
	CommandQueue uintptr
	// Event is a cl_event.
	Event uintptr
)

// WrapContext returns an accelerator on one device of a runtime's own context, for device.New. It holds a reference to the
// context until it is closed.
func WrapContext(context Context, id DeviceID) (device.Accelerator, error) {
	if context == 0 || id == 0 {
		return nil, errors.New("opencl: WrapContext needs a context and a device")
	}
	l, err := load()
	if err != nil {
		return nil, fmt.Errorf("opencl: %w", err)
	}
	a, err := newAccelerator(l, context, id)
	if err != nil {
		return nil, fmt.Errorf("opencl: %w", err)
	}
	return a, nil
}

// ContextOf returns the handles of an OpenCL device. They are valid until it is closed.
func ContextOf(d *device.Device) (Context, DeviceID, error) {
	a, err := acceleratorOf(d)
	if err != nil {
		return 0, 0, err
	}
	if err := d.Err(); err != nil {
		return 0, 0, err
	}
	return a.context, a.id, nil
}

// WrapStream returns a stream on a runtime's own queue, for the device's WrapQueue. The queue must be in order, and of the
// device and its context. The stream holds a reference to it until you close the stream, after the device.
func WrapStream(d *device.Device, queue CommandQueue) (device.Stream, error) {
	a, err := acceleratorOf(d)
	if err != nil {
		return nil, err
	}
	if err := a.whileOpen(func() error { return a.retainQueue(queue) }); err != nil {
		return nil, fmt.Errorf("%s: cannot wrap the queue %#x: %w", d, queue, err)
	}
	return &stream{accelerator: a, queue: queue, shared: true}, nil
}

// retainQueue fails for a queue that cannot be a stream of this accelerator.
func (a *accelerator) retainQueue(queue CommandQueue) error {
	context, err := query[Context](&a.cl.getQueueInfo, uintptr(queue), clQueueContext)
	if err != nil {
		return err
	}
	id, idErr := query[DeviceID](&a.cl.getQueueInfo, uintptr(queue), clQueueDevice)
	properties, propertiesErr := query[uint64](&a.cl.getQueueInfo, uintptr(queue), clQueueProperties)
	switch err := errors.Join(idErr, propertiesErr); {
	case err != nil:
		return err
	case context != a.context || id != a.id:
		return errors.New("it is of another context or device")
	case properties&clQueueOutOfOrderExecModeEnable != 0:
		return errors.New("it runs its commands out of order")
	}
	return a.cl.retainQueue.call(uintptr(queue))
}

// CommandQueueOf returns the queue of a stream, for a library that enqueues commands itself. Call it, and the library,
// inside a launch function. The op then ends only when those commands have. Give their events to [AddEvent] too.
func CommandQueueOf(s device.Stream) (CommandQueue, error) {
	own, err := streamOf(s)
	if err != nil {
		return 0, fmt.Errorf("opencl: %w", err)
	}
	own.shared = true
	return own.queue, nil
}

// AddEvent makes a command part of the op whose launch function calls it: the op waits for it, and fails if it does. OpenCL
// reports a command's failure only through its event, so that of one that is not added may be missed.
//
// The event may be any of the device's context, so an op that only adds one is how other ops wait for a runtime's work.
//
// The name is for errors. The caller keeps its reference to the event, and may release it at once.
func AddEvent(s device.Stream, name string, e Event) error {
	own, err := streamOf(s)
	if err == nil {
		err = own.accelerator.cl.retainEvent.call(uintptr(e))
	}
	if err != nil {
		return fmt.Errorf("opencl: adding the event of %s: %w", name, err)
	}
	own.unrecorded = append(own.unrecorded, command{name, e})
	return nil
}
