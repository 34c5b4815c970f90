package opencl

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"sync"
	"unsafe"

	"github.com/varflow/varflow/internal/base/signals"
)

// The constants of CL/cl.h that the driver uses. The name of one is that of the header in Go's style.
const (
	clDeviceTypeAll                    = 0xFFFFFFFF
	clDeviceMaxMemAllocSize            = 0x1010
	clDeviceMemBaseAddrAlign           = 0x1019
	clDeviceGlobalMemSize              = 0x101F
	clDeviceLocalMemSize               = 0x1023
	clDeviceName                       = 0x102B
	clContextPlatform                  = 0x1084
	clQueueContext                     = 0x1090
	clQueueDevice                      = 0x1091
	clQueueProperties                  = 0x1093
	clQueueOutOfOrderExecModeEnable    = 1 << 0
	clMemReadWrite                     = 1 << 0
	clMemAllocHostPtr                  = 1 << 4
	clMigrateMemObjectContentUndefined = 1 << 1
	clMapRead                          = 1 << 0
	clMapWrite                         = 1 << 1
	clProgramBuildLog                  = 0x1183
	clKernelNumArgs                    = 0x1191
	clKernelArgAddressQualifier        = 0x1196
	clKernelArgTypeName                = 0x1198
	clKernelArgName                    = 0x119A
	clKernelArgAddressLocal            = 0x119C
	clKernelArgAddressPrivate          = 0x119E
	clEventCommandExecutionStatus      = 0x11D3
	clBufferCreateTypeRegion           = 0x1220
	clFalse                            = 0
	clTrue                             = 1
)

// library is a loaded OpenCL.
type library struct {
	getPlatformIDs, getDeviceIDs, getDeviceInfo                                function
	createContext, retainContext, releaseContext                               function
	createQueue, retainQueue, releaseQueue, getQueueInfo, flush, finish        function
	createBuffer, createSubBuffer, releaseBuffer, migrate, mapBuffer, unmap    function
	write, read, copy, launch, marker                                          function
	waitForEvents, getEventInfo, retainEvent, releaseEvent                     function
	createProgram, buildProgram, getBuildInfo, releaseProgram                  function
	createKernel, getKernelInfo, getKernelArgInfo, setKernelArg, releaseKernel function
}

// functions returns the library's functions by their names in C.
func (l *library) functions() map[string]*function {
	return map[string]*function{
		"clGetPlatformIDs": &l.getPlatformIDs, "clGetDeviceIDs": &l.getDeviceIDs, "clGetDeviceInfo": &l.getDeviceInfo,
		"clCreateContext": &l.createContext, "clRetainContext": &l.retainContext, "clReleaseContext": &l.releaseContext,
		"clCreateCommandQueue": &l.createQueue, "clRetainCommandQueue": &l.retainQueue, "clReleaseCommandQueue": &l.releaseQueue,
		"clGetCommandQueueInfo": &l.getQueueInfo, "clFlush": &l.flush, "clFinish": &l.finish,
		"clCreateBuffer": &l.createBuffer, "clCreateSubBuffer": &l.createSubBuffer, "clReleaseMemObject": &l.releaseBuffer,
		"clEnqueueMigrateMemObjects": &l.migrate, "clEnqueueMapBuffer": &l.mapBuffer, "clEnqueueUnmapMemObject": &l.unmap,
		"clEnqueueWriteBuffer": &l.write, "clEnqueueReadBuffer": &l.read, "clEnqueueCopyBuffer": &l.copy,
		"clEnqueueNDRangeKernel": &l.launch, "clEnqueueMarkerWithWaitList": &l.marker,
		"clWaitForEvents": &l.waitForEvents, "clGetEventInfo": &l.getEventInfo,
		"clRetainEvent": &l.retainEvent, "clReleaseEvent": &l.releaseEvent,
		"clCreateProgramWithSource": &l.createProgram, "clBuildProgram": &l.buildProgram,
		"clGetProgramBuildInfo": &l.getBuildInfo, "clReleaseProgram": &l.releaseProgram,
		"clCreateKernel": &l.createKernel, "clGetKernelInfo": &l.getKernelInfo, "clGetKernelArgInfo": &l.getKernelArgInfo,
		"clSetKernelArg": &l.setKernelArg, "clReleaseKernel": &l.releaseKernel,
	}
}

// load is done once. The library is never unloaded, since its threads outlast its contexts.
var load = sync.OnceValues(func() (*library, error) { return loadFile(libraryFile()) })

func loadFile(name string) (*library, error) {
	if bits.UintSize < 64 { // OpenCL's flags have 64 bits, and are passed here as one word.
		return nil, fmt.Errorf("the opencl driver needs a 64-bit program: %w", errors.ErrUnsupported)
	}
	var file uintptr
	err := signals.KeepForKernels(func() (err error) {
		file, err = openLibrary(name)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("the OpenCL library does not load: install it, as from Debian's ocl-icd-libopencl1: %w", err)
	}
	l := new(library)
	for symbol, f := range l.functions() {
		f.name = symbol
		if f.address, err = findSymbol(file, symbol); err != nil {
			return nil, fmt.Errorf("%s is not a library of OpenCL 1.2 or later: %w", name, err)
		}
	}
	return l, nil
}

// function is one of the library's. Its methods take words, and a pointer is converted in the call's own argument list,
// which keeps what it points to in place until the call returns.
type function struct {
	name    string
	address uintptr
}

// call is for a function that returns a status.
//
//go:uintptrescapes
func (f *function) call(args ...uintptr) error {
	return f.failure(status(callC(f.address, args)))
}

// create is for a function that returns an object, and stores its status through a last argument, which is added here.
//
//go:uintptrescapes
func (f *function) create(args ...uintptr) (uintptr, error) {
	code := new(status)
	object := f.callWithLast(args, uintptr(unsafe.Pointer(code)))
	return object, f.failure(*code)
}

// callWithLast takes the last argument apart from the rest, since a pointer may not be converted inside an append.
//
//go:uintptrescapes
func (f *function) callWithLast(args []uintptr, last uintptr) uintptr {
	return callC(f.address, append(args, last))
}

func (f *function) failure(code status) error {
	if code == clSuccess {
		return nil
	}
	return fmt.Errorf("%s: %w", f.name, code)
}

// drop is for a function that releases an object, which fails only for one that is not valid.
func (f *function) drop(object uintptr) { callC(f.address, []uintptr{object}) }

// query is for a function like clGetDeviceInfo, and a property that is a number. args end with the property.
func query[T ~int32 | ~uint32 | ~uint64 | ~uintptr](f *function, args ...uintptr) (T, error) {
	value := new(T)
	_, err := f.queryInto(args, unsafe.Sizeof(*value), uintptr(unsafe.Pointer(value)))
	return *value, err
}

// queryText is query for a string.
func queryText(f *function, args ...uintptr) (string, error) {
	size, err := f.queryInto(args, 0, 0)
	if err != nil || size == 0 {
		return "", err
	}
	text := make([]byte, size)
	_, err = f.queryInto(args, size, uintptr(unsafe.Pointer(&text[0])))
	text, _, _ = bytes.Cut(text, []byte{0})
	return strings.TrimSpace(string(text)), err
}

// queryInto returns the size of the property.
//
//go:uintptrescapes
func (f *function) queryInto(args []uintptr, room, value uintptr) (uintptr, error) {
	size := new(uintptr)
	code := f.callWithLast(append(args, room, value), uintptr(unsafe.Pointer(size)))
	return *size, f.failure(status(code))
}

func cString(text string) *byte { return &append([]byte(text), 0)[0] }
