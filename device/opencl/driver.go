package opencl

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/base/signals"
)

func init() { device.Register("opencl", device.Driver{List: list, Open: open}) }

// foundDevice is a device of this machine.
type foundDevice struct {
	library  *library
	platform uintptr
	id       DeviceID
	info     device.Info
}

// findDevices is done once, so that a number always means one device. It is here that implementations load and start.
var findDevices = sync.OnceValues(func() (found []foundDevice, err error) {
	l, err := load()
	if err != nil {
		return nil, err
	}
	err = signals.KeepForKernels(func() error {
		found, err = l.findDevices()
		return err
	})
	return found, err
})

// findDevices passes over a platform that fails, unless no other has a device.
func (l *library) findDevices() ([]foundDevice, error) {
	platforms, err := listIDs(func(room uint32, ids *uintptr, count *uint32) error {
		return l.getPlatformIDs.call(uintptr(room), uintptr(unsafe.Pointer(ids)), uintptr(unsafe.Pointer(count)))
	})
	if err != nil && !errors.Is(err, clPlatformNotFoundKhr) {
		return nil, err
	}
	if len(platforms) == 0 {
		return nil, errors.New("OpenCL has no platform: install the one of your device's maker, or for the CPU Debian's pocl-opencl-icd")
	}
	var found []foundDevice
	var failures []error
	for _, platform := range platforms {
		devices, err := l.devicesOf(platform)
		found, failures = append(found, devices...), append(failures, err)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("no platform of OpenCL has a device: %w", errors.Join(failures...))
	}
	return found, nil
}

func (l *library) devicesOf(platform uintptr) ([]foundDevice, error) {
	ids, err := listIDs(func(room uint32, ids *uintptr, count *uint32) error {
		return l.getDeviceIDs.call(platform, clDeviceTypeAll, uintptr(room), uintptr(unsafe.Pointer(ids)), uintptr(unsafe.Pointer(count)))
	})
	if err != nil {
		return nil, err
	}
	if len(ids) == 0 {
		return nil, l.getDeviceIDs.failure(clDeviceNotFound)
	}
	var found []foundDevice
	for _, id := range ids {
		info, err := l.describe(DeviceID(id))
		if err != nil {
			return nil, err
		}
		found = append(found, foundDevice{library: l, platform: platform, id: DeviceID(id), info: info})
	}
	return found, nil
}

// listIDs asks get for the number of some objects, and then for the objects.
func listIDs(get func(room uint32, ids *uintptr, count *uint32) error) ([]uintptr, error) {
	var count uint32
	if err := get(0, nil, &count); err != nil || count == 0 {
		return nil, err
	}
	ids := make([]uintptr, count)
	if err := get(count, &ids[0], nil); err != nil {
		return nil, err
	}
	return ids, nil
}

func (l *library) describe(id DeviceID) (device.Info, error) {
	model, modelErr := queryText(&l.getDeviceInfo, uintptr(id), clDeviceName)
	size, sizeErr := query[uint64](&l.getDeviceInfo, uintptr(id), clDeviceGlobalMemSize)
	return device.Info{Model: model, MemoryBytes: int64(size)}, errors.Join(modelErr, sizeErr)
}

func list() ([]device.Info, error) {
	found, err := findDevices()
	var infos []device.Info
	for _, d := range found {
		infos = append(infos, d.info)
	}
	return infos, err
}

func open(number int) (device.Accelerator, error) {
	found, err := findDevices()
	if err != nil {
		return nil, err
	}
	if number < 0 || number >= len(found) {
		return nil, fmt.Errorf("OpenCL has no device %d", number)
	}
	return found[number].open()
}

// open gives the device a context of its own.
func (d foundDevice) open() (device.Accelerator, error) {
	l := d.library
	properties := &[...]uintptr{clContextPlatform, d.platform, 0}
	var context uintptr
	err := signals.KeepForKernels(func() (err error) {
		context, err = l.createContext.create(uintptr(unsafe.Pointer(properties)), 1, uintptr(unsafe.Pointer(&d.id)), 0, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer l.releaseContext.drop(context)
	return newAccelerator(l, Context(context), d.id)
}
