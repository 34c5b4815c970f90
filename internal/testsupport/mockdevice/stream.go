package mockdevice

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/data/kernel"
)

// Stream implements device.Stream.
type Stream struct {
	accelerator *Accelerator
	unrecorded  []func() error
	hasKernel   bool // unrecorded has one
	last        *event
	unawaited   atomic.Int64
}

// NewStream implements device.Accelerator.
func (a *Accelerator) NewStream() (device.Stream, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.streams++
	return &Stream{accelerator: a}, nil
}

// Launch adds a kernel to a stream of this package. It reaches its data through [Accelerator.Memory], and may block. Its
// error is a fault, and one that wraps device.ErrLost loses the device.
func Launch(stream device.Stream, kernel func() error) {
	s := stream.(*Stream)
	s.unrecorded, s.hasKernel = append(s.unrecorded, kernel), true
}

// Upload implements device.Stream.
func (s *Stream) Upload(dst device.Address, src []byte) error {
	to, err := s.accelerator.Memory(dst, len(src))
	return s.addCopy(to, src, Counts{Uploaded: len(src)}, cmp.Or(err, s.accelerator.checkPageLocked(src)))
}

// Download implements device.Stream.
func (s *Stream) Download(dst []byte, src device.Address) error {
	from, err := s.accelerator.Memory(src, len(dst))
	return s.addCopy(dst, from, Counts{Downloaded: len(dst)}, cmp.Or(err, s.accelerator.checkPageLocked(dst)))
}

// Copy implements device.Stream.
func (s *Stream) Copy(dst, src device.Address, size int) error {
	to, dstErr := s.accelerator.Memory(dst, size)
	from, srcErr := s.accelerator.Memory(src, size)
	if kernel.Overlap(to, from) {
		return errors.New("the ranges of a copy overlap")
	}
	return s.addCopy(to, from, Counts{}, cmp.Or(dstErr, srcErr))
}

func (s *Stream) addCopy(dst, src []byte, moved Counts, refusal error) error {
	if refusal != nil {
		return refusal
	}
	a := s.accelerator
	a.mu.Lock()
	defer a.mu.Unlock()
	a.counts.Copies++
	a.counts.Uploaded += moved.Uploaded
	a.counts.Downloaded += moved.Downloaded
	s.unrecorded = append(s.unrecorded, func() error {
		copy(dst, src)
		return nil
	})
	return nil
}

// Record implements device.Stream.
func (s *Stream) Record() device.Event {
	a := s.accelerator
	a.mu.Lock()
	a.counts.Events++
	runsNow := a.counts.Events%3 == 0
	a.mu.Unlock()

	e := &event{stream: s, previous: s.last, work: s.unrecorded, mayBlock: s.hasKernel || (s.last != nil && s.last.blocks())}
	s.unrecorded, s.hasKernel, s.last = nil, false, e
	s.unawaited.Add(1)
	if runsNow && !e.mayBlock {
		e.run()
	}
	return e
}

// Close implements device.Stream. It fails if there is work or an event that nobody has waited for.
func (s *Stream) Close() error {
	s.accelerator.mu.Lock()
	defer s.accelerator.mu.Unlock()
	s.accelerator.streams--
	if events := s.unawaited.Load(); events != 0 || len(s.unrecorded) > 0 {
		return fmt.Errorf("a stream is closed with %d events and %d commands that nobody has waited for", events, len(s.unrecorded))
	}
	return nil
}

// event is the work between two calls of Record.
type event struct {
	stream   *Stream
	previous *event
	work     []func() error
	mayBlock bool // it has a kernel, or follows one that has not run

	once sync.Once
	ran  atomic.Bool
	err  error
}

func (e *event) blocks() bool { return e.mayBlock && !e.ran.Load() }

func (e *event) run() {
	e.once.Do(func() {
		if e.previous != nil {
			e.previous.run()
		}
		a := e.stream.accelerator
		for i := 0; i < len(e.work) && e.err == nil; i++ {
			if e.err = a.fault(); e.err == nil {
				e.err = e.work[i]()
			}
		}
		if errors.Is(e.err, device.ErrLost) {
			a.mu.Lock()
			a.lost = e.err
			a.mu.Unlock()
		}
		e.previous, e.work = nil, nil
		e.ran.Store(true)
	})
}

func (e *event) Wait() error {
	e.run()
	e.stream.unawaited.Add(-1)
	return e.err
}
