package opencl

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"unsafe"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/base/signals"
)

// Program is OpenCL C that has been compiled for one device. Make one with [Build]. It lasts until it or its device is
// closed, and is safe for concurrent use.
type Program struct {
	device      *device.Device
	accelerator *accelerator

	mu      sync.Mutex
	handle  uintptr // 0 once it is closed
	kernels map[string]*Kernel
}

var errProgramClosed = errors.New("its program or its device has been closed")

// Build compiles source for a device, with the compiler's options, such as "-DN=4". The error of source that does not
// compile has the compiler's log.
func Build(d *device.Device, source string, options ...string) (*Program, error) {
	a, err := acceleratorOf(d)
	if err != nil {
		return nil, err
	}
	if err := d.Err(); err != nil {
		return nil, err
	}
	p := &Program{device: d, accelerator: a, kernels: map[string]*Kernel{}}
	// This option lets a launch check its arguments against the kernel's parameters.
	allOptions := strings.Join(append([]string{"-cl-kernel-arg-info"}, options...), " ")
	err = a.whileOpen(func() error {
		return signals.KeepForKernels(func() error { return p.build(source, allOptions) })
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d, err)
	}
	return p, nil
}

func (p *Program) build(source, options string) error {
	if strings.ContainsRune(source+options, 0) {
		return errors.New("a program's source and options cannot have a zero byte")
	}
	a := p.accelerator
	text := cString(source)
	handle, err := a.cl.createProgram.create(uintptr(a.context), 1, uintptr(unsafe.Pointer(&text)), 0)
	if err != nil {
		return err
	}
	err = a.cl.buildProgram.call(handle, 1, uintptr(unsafe.Pointer(new(a.id))), uintptr(unsafe.Pointer(cString(options))), 0, 0)
	if err != nil {
		defer a.cl.releaseProgram.drop(handle)
		if log, _ := queryText(&a.cl.getBuildInfo, handle, uintptr(a.id), clProgramBuildLog); log != "" {
			return fmt.Errorf("%w:\n%s", err, log)
		}
		return err
	}
	p.handle = handle
	a.mu.Lock()
	defer a.mu.Unlock()
	a.programs[p] = struct{}{}
	return nil
}

// Kernel returns the program's kernel of this name.
func (p *Program) Kernel(name string) (*Kernel, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.handle == 0 {
		return nil, fmt.Errorf("kernel %s: %w", name, errProgramClosed)
	}
	if k := p.kernels[name]; k != nil {
		return k, nil
	}
	k, err := newKernel(p, name)
	if err != nil {
		return nil, fmt.Errorf("%s: kernel %s: %w", p.device, name, err)
	}
	p.kernels[name] = k
	return k, nil
}

// Close frees the program and its kernels before the device does. Kernels that have been launched run to their end, and
// later launches fail.
func (p *Program) Close() {
	a := p.accelerator
	if a == nil {
		return
	}
	// An accelerator that is closed has released its programs.
	_ = a.whileOpen(func() error {
		p.release()
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.programs, p)
		return nil
	})
}

func (p *Program) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.handle == 0 {
		return
	}
	for _, k := range p.kernels {
		k.release()
	}
	p.accelerator.cl.releaseProgram.drop(p.handle)
	p.handle, p.kernels = 0, nil
}
