package device

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Driver is a kind of device that can be opened by name.
type Driver struct {
	// List describes this machine's devices, in the order of their numbers, or says why the driver cannot be used.
	List func() ([]Info, error)
	// Open opens the device with this number, which is one of those that List gives.
	Open func(number int) (Accelerator, error)
}

var (
	driversMu sync.Mutex
	drivers   = map[string]Driver{}
)

// Register makes a driver known to [Open], usually from the init function of its package. It panics if the name is taken
// or is not of lower-case letters and digits, or if a function is nil.
func Register(name string, d Driver) {
	driversMu.Lock()
	defer driversMu.Unlock()
	_, taken := drivers[name]
	isPlain := name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
	if taken || !isPlain || d.List == nil || d.Open == nil {
		panic(fmt.Sprintf("device: cannot register %q: it needs a new name of lower-case letters and digits, List and Open", name))
	}
	drivers[name] = d
}

// Drivers returns the registered drivers by name.
func Drivers() map[string]Driver {
	driversMu.Lock()
	defer driversMu.Unlock()
	return maps.Clone(drivers)
}

// Open opens a device by its driver's name and its number, as in "opencl:1". With no number it is the driver's first.
// Case and surrounding space do not count.
func Open(name string, cfg Config) (*Device, error) {
	driverName, number, err := parseName(name)
	if err != nil {
		return nil, err
	}
	known := Drivers()
	driver, ok := known[driverName]
	if !ok {
		return nil, fmt.Errorf("device %q: no such driver: import its package; this program has %q", name, slices.Sorted(maps.Keys(known)))
	}
	name = fmt.Sprintf("%s:%d", driverName, number)
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("device %s: %w", name, err)
	}
	infos, err := driver.List()
	if err != nil {
		return nil, fmt.Errorf("device %s: %w", name, err)
	}
	if number >= len(infos) {
		return nil, fmt.Errorf("device %s: no such device: the driver has %d, which are numbered from 0", name, len(infos))
	}
	accelerator, err := driver.Open(number)
	if err != nil {
		return nil, fmt.Errorf("device %s: %w", name, err)
	}
	return New(name, accelerator, cfg)
}

func parseName(name string) (driver string, number int, err error) {
	driver, digits, numbered := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ":")
	if numbered {
		number, err = strconv.Atoi(digits)
	}
	if driver == "" || err != nil || number < 0 {
		return "", 0, fmt.Errorf(`device %q: want a driver and perhaps a number, as in "opencl" or "opencl:1"`, name)
	}
	return driver, number, nil
}
