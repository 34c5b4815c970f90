package opencl

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/varflow/varflow/device"
)

// Kernel is a kernel of a [Program]. It may be launched on several queues at once.
type Kernel struct {
	program    *Program
	name       string
	label      string // for the errors of its commands
	parameters []parameter

	// mu is held from setting the first argument until the launch has taken them all, since OpenCL keeps them in the kernel.
	mu     sync.Mutex
	handle uintptr // 0 once its program is closed
	// The rest is what calls point to. It is here so that a launch allocates no memory for it.
	value         uint64
	global, local [maxDimensions]uintptr
}

const maxDimensions = 3

// Grid is the work-items that run a kernel.
type Grid struct {
	// Global is their number in each of one to three dimensions. If one is 0, nothing runs.
	Global []int
	// Local is the size of a work-group in each dimension, which divides Global. If it is nil, the implementation chooses.
	Local []int
}

// GridOf returns the grid of so many work-items in each dimension, in work-groups that the implementation chooses.
func GridOf(global ...int) Grid { return Grid{Global: global} }

func (g Grid) check() error {
	switch {
	case len(g.Global) == 0 || len(g.Global) > maxDimensions || slices.Min(g.Global) < 0:
		return fmt.Errorf("the grid is %v: want one to three sizes of 0 or more", slices.Clone(g.Global))
	case len(g.Local) > 0 && (len(g.Local) != len(g.Global) || slices.Min(g.Local) < 1):
		return fmt.Errorf("a work-group is %v: want %d positive sizes, as the grid has", slices.Clone(g.Local), len(g.Global))
	}
	return nil
}

func newKernel(p *Program, name string) (*Kernel, error) {
	l := p.accelerator.cl
	handle, err := l.createKernel.create(p.handle, uintptr(unsafe.Pointer(cString(name))))
	if err != nil {
		return nil, err
	}
	parameters, err := l.parametersOf(handle)
	if err != nil {
		l.releaseKernel.drop(handle)
		return nil, err
	}
	return &Kernel{program: p, name: name, label: "kernel " + name, parameters: parameters, handle: handle}, nil
}

// Launch starts the kernel on the stream that a launch function has been given, and does not wait for it. The op declares
// the tensors of the arguments. If Launch fails, it has started nothing.
func (k *Kernel) Launch(s device.Stream, grid Grid, args ...Arg) error {
	if k == nil || k.program == nil {
		return errors.New("opencl: a kernel must come from Program.Kernel")
	}
	if err := k.launch(s, grid, args); err != nil {
		return fmt.Errorf("%s: %w", k.label, err)
	}
	return nil
}

func (k *Kernel) launch(s device.Stream, grid Grid, args []Arg) error {
	own, err := streamOf(s)
	if err != nil {
		return err
	}
	a := k.program.accelerator
	if own.accelerator != a {
		return fmt.Errorf("it was built for %s, and the stream is of another device", k.program.device)
	}
	if err := grid.check(); err != nil {
		return err
	}
	var room [8]value
	values, err := k.resolve(room[:0], args)
	// A command holds the sub-buffers that it uses.
	defer a.cl.releaseSubBuffers(values)
	if err != nil || slices.Contains(grid.Global, 0) {
		return err
	}
	return own.keep(k.label, k.enqueue(own, grid, values))
}

func (k *Kernel) enqueue(s *stream, grid Grid, values []value) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.handle == 0 {
		return errProgramClosed
	}
	l := s.accelerator.cl
	for i, v := range values {
		k.value = v.bits
		pointer := &k.value
		if v.space == localSpace {
			pointer = nil
		}
		if err := l.setKernelArg.call(k.handle, uintptr(i), uintptr(v.size), uintptr(unsafe.Pointer(pointer))); err != nil {
			return fmt.Errorf("%s: %w", k.parameters[i], err)
		}
	}
	return l.launch.call(uintptr(s.queue), k.handle, uintptr(len(grid.Global)), 0,
		uintptr(unsafe.Pointer(fillSizes(&k.global, grid.Global))), uintptr(unsafe.Pointer(fillSizes(&k.local, grid.Local))),
		0, 0, uintptr(unsafe.Pointer(&s.enqueued)))
}

// fillSizes returns sizes as an array of size_t, or nil if there are none.
func fillSizes(array *[maxDimensions]uintptr, sizes []int) *[maxDimensions]uintptr {
	if len(sizes) == 0 {
		return nil
	}
	for i, size := range sizes {
		array[i] = uintptr(size)
	}
	return array
}

func (k *Kernel) release() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.program.accelerator.cl.releaseKernel.drop(k.handle)
	k.handle = 0
}
