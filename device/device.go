package device

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
)

// Config sets a device up. The zero value is a good default.
type Config struct {
	// MaxBytes bounds the device memory that the pool takes, in use or kept for reuse. 0 means all that the device has.
	MaxBytes int64
}

func (c Config) check() error {
	if c.MaxBytes < 0 {
		return fmt.Errorf("MaxBytes is %d: want 0 or more", c.MaxBytes)
	}
	return nil
}

// Device is an open device, with its pools of memory and its queues. Make one with [Open] or [New]. It is safe for
// concurrent use, and may serve several engines and ranks.
type Device struct {
	name        string
	accelerator Accelerator
	pointers    bool

	memory     *memoryPool
	pageLocked *pageLockedPool
	copies     copyOps

	lost   atomic.Pointer[error]
	closed atomic.Bool // Close has been called, so no more work starts
	freed  atomic.Bool // and the work under way has ended, so the memory is gone
	// abandoned says that a plugin may still write to the device's memory, which so must not go back to the driver.
	abandoned atomic.Bool

	mu          sync.Mutex
	users       sync.WaitGroup // counts the work under way, and is added to under mu
	streams     []Stream       // all that the device has to close
	idleCopiers []*copier
	copiers     int // made so far
	feeders     []*feeder
	launching   []*queuedOp // the ops whose launch functions are running

	closing  sync.Once
	closeErr error
}

// New returns the device of an accelerator that is open, such as one on a runtime's own context. The name appears in
// errors and traces. Closing the device closes the accelerator.
func New(name string, accelerator Accelerator, cfg Config) (*Device, error) {
	if name == "" || accelerator == nil {
		return nil, errors.New("device: New needs a name and an accelerator")
	}
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("device %s: %w", name, err)
	}
	info := accelerator.Info()
	d := &Device{name: name, accelerator: accelerator, pointers: info.HandlesArePointers}
	d.memory = newMemoryPool(accelerator, cmp.Or(cfg.MaxBytes, info.MemoryBytes, math.MaxInt64))
	d.pageLocked = newPageLockedPool(accelerator)
	d.copies.init(d)
	return d, nil
}

// String returns the device's name, such as "opencl:0".
func (d *Device) String() string { return d.name }

// Accelerator returns what the device runs on, for the functions of its driver.
func (d *Device) Accelerator() Accelerator { return d.accelerator }

// Err returns why the device takes no more work, which wraps [ErrLost] or [ErrClosed], or nil.
func (d *Device) Err() error {
	if lost := d.lost.Load(); lost != nil {
		return *lost
	}
	if d.closed.Load() {
		return fmt.Errorf("%s: %w", d.name, ErrClosed)
	}
	return nil
}

// Stats is the bytes that a device holds.
type Stats struct {
	// InUse is the device memory of its tensors, and Cached what the pool keeps for reuse. Wrapped memory is in neither.
	InUse  int64 `json:"inUse"`
	Cached int64 `json:"cached"`
	// PeakInUse is the most that has been in use at once.
	PeakInUse int64 `json:"peakInUse"`
	// PageLocked is the host memory of its page-locked tensors and of the copies under way.
	PageLocked     int64 `json:"pageLocked"`
	PeakPageLocked int64 `json:"peakPageLocked"`
}

// Stats returns the figures of the moment.
func (d *Device) Stats() Stats {
	memory, pageLocked := d.memory.usage(), d.pageLocked.usage()
	return Stats{
		InUse: memory.inUse, Cached: memory.cached, PeakInUse: memory.peak,
		PageLocked: pageLocked.inUse, PeakPageLocked: pageLocked.peak,
	}
}

// Trim gives the memory that the pools keep for reuse back to the driver, as for another library to take.
func (d *Device) Trim() {
	if d.abandoned.Load() {
		return
	}
	d.memory.trim()
	d.pageLocked.trim()
}

// Close waits for the work that is under way on the device, and frees its memory and queues. That includes a transfer whose
// data has begun to move, even if it is waiting for another rank. Any other work fails with [ErrClosed], also the rest of
// an op that makes several copies. So wait for your ops first.
//
// A tensor of [Device.PageLocked] stays valid until it is freed, and the accelerator is closed after the last of them.
func (d *Device) Close() error {
	d.closing.Do(func() {
		d.mu.Lock()
		d.closed.Store(true)
		d.mu.Unlock()
		d.users.Wait()
		d.freed.Store(true)
		if d.abandoned.Load() {
			return
		}

		var errs []error
		for _, stream := range d.streams {
			errs = append(errs, stream.Close())
		}
		d.memory.close()
		errs = append(errs, d.pageLocked.close())
		if err := errors.Join(errs...); err != nil {
			d.closeErr = fmt.Errorf("closing %s: %w", d.name, err)
		}
	})
	return d.closeErr
}

// enter begins a use of the accelerator, which keeps it open until leave.
func (d *Device) enter() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.Err(); err != nil {
		return err
	}
	d.users.Add(1)
	return nil
}

func (d *Device) leave() { d.users.Done() }

// newStream returns a stream that ends with the device. The caller has entered.
func (d *Device) newStream() (Stream, error) {
	stream, err := d.accelerator.NewStream()
	if err != nil {
		return nil, d.noteFailure(err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.streams = append(d.streams, stream)
	return stream, nil
}

// noteFailure returns the error to report for one of the accelerator, which may be nil. It notes a loss.
func (d *Device) noteFailure(err error) error {
	if err == nil {
		return nil
	}
	return d.noteOutcome(fmt.Errorf("%s: %w", d.name, err))
}

// noteOutcome returns how work has ended that gave err, which may be nil. Once the device is lost, nothing that it has
// reported since can be trusted, and the first fault stands for all.
func (d *Device) noteOutcome(err error) error {
	if errors.Is(err, ErrLost) {
		d.lost.CompareAndSwap(nil, new(err))
	}
	if lost := d.lost.Load(); lost != nil {
		return *lost
	}
	return err
}
