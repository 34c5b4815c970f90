package driverkit_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
	"github.com/varflow/varflow/testutil/internal/driverkit"
)

// broken is the mock device with one flaw.
type broken struct {
	mockdevice.Accelerator
	flaw string
	// over ends what a flaw has left hanging.
	over <-chan struct{}

	mu     sync.Mutex
	infos  int64
	first  device.Handle
	ranOut bool
	waitMu sync.Mutex
}

func (b *broken) Info() device.Info {
	info := b.Accelerator.Info()
	info.MemoryBytes = int64(b.Capacity)
	if b.flaw == "reports the free memory" {
		b.infos++
		info.MemoryBytes = 1<<30 - b.infos
	}
	return info
}

func (b *broken) Alloc(size int) (device.Handle, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.flaw == "gives a block twice" && size == 512 && b.first != 0 {
		return b.first, nil
	}
	if b.flaw == "stays out of memory" && b.ranOut {
		return 0, device.ErrOutOfMemory
	}
	handle, err := b.Accelerator.Alloc(size)
	b.ranOut = err != nil
	if size == 512 {
		b.first = handle
	}
	if b.flaw == "has its own error for no room" && err != nil {
		err = errors.New("error 2")
	}
	return handle, err
}

func (b *broken) Free(memory device.Handle) {
	if b.flaw != "never frees" {
		b.Accelerator.Free(memory)
	}
}

func (b *broken) AllocPageLocked(size int) ([]byte, error) {
	switch b.flaw {
	case "misaligns":
		memory, err := b.Accelerator.AllocPageLocked(size + 4)
		return memory[4:], err
	case "rounds page-locked memory up":
		size += 7
	}
	return b.Accelerator.AllocPageLocked(size)
}

func (b *broken) NewStream() (device.Stream, error) {
	if b.flaw == "leaks" {
		go func() { <-b.over }()
	}
	s, err := b.Accelerator.NewStream()
	return &brokenStream{Stream: s, broken: b}, err
}

type brokenStream struct {
	device.Stream
	broken *broken

	mu        sync.Mutex
	postponed []func() error
	commands  int // since the last Record
	events    int
	fault     error
}

func (s *brokenStream) Upload(dst device.Address, src []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commands++
	switch s.broken.flaw {
	case "ignores the offset":
		dst.Offset = 0
	case "truncates":
		src = src[:min(len(src), 4<<20)]
	case "drops uploads of zeros":
		if slices.Max(src) == 0 {
			return nil
		}
	case "panics":
		panic("no upload")
	}
	return s.Stream.Upload(dst, src)
}

func (s *brokenStream) Download(dst []byte, src device.Address) error {
	s.commands++
	switch s.broken.flaw {
	case "copies whole words":
		dst = dst[:min((len(dst)+3)&^3, cap(dst))]
	case "has a stream for downloads":
		s.postponed = append(s.postponed, func() error { return s.Stream.Download(dst, src) })
		return nil
	case "blocks in a download":
		return errors.Join(s.Stream.Download(dst, src), s.Stream.Record().Wait())
	}
	return s.Stream.Download(dst, src)
}

func (s *brokenStream) Copy(dst, src device.Address, size int) error {
	s.commands++
	switch {
	case s.broken.flaw == "swaps the offsets":
		dst.Offset, src.Offset = src.Offset, dst.Offset
	case s.broken.flaw == "needs two blocks" && dst.Handle == src.Handle:
		return errors.New("the copy overlaps")
	}
	return s.Stream.Copy(dst, src, size)
}

type eventFunc func() error

func (f eventFunc) Wait() error { return f() }

func (s *brokenStream) Record() device.Event {
	for _, command := range s.postponed {
		_ = command()
	}
	empty := s.commands == 0
	s.postponed, s.commands = nil, 0
	s.events++
	e := s.Stream.Record()
	switch flaw := s.broken.flaw; {
	case flaw == "does not wait", flaw == "skips an empty event" && empty:
		return eventFunc(func() error { return nil })
	case flaw == "has 2,000 events" && s.events > 2000:
		return eventFunc(func() error { return errors.New("too many callbacks") })
	case flaw == "waits under the stream's lock":
		return eventFunc(func() error { return waitUnder(&s.mu, e) })
	case flaw == "waits under the device's lock":
		return eventFunc(func() error { return waitUnder(&s.broken.waitMu, e) })
	}
	return eventFunc(func() error { return s.report(e.Wait()) })
}

func waitUnder(mu *sync.Mutex, e device.Event) error {
	mu.Lock()
	defer mu.Unlock()
	return e.Wait()
}

func (s *brokenStream) report(fault error) error {
	if s.broken.flaw == "repeats a fault" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fault = errors.Join(s.fault, fault)
		return s.fault
	}
	if fault == nil {
		return nil
	}
	switch s.broken.flaw {
	case "waits for a callback":
		<-s.broken.over
	case "swallows a fault":
		return nil
	case "drops the cause":
		return errors.New("failed")
	case "is lost by any fault":
		return fmt.Errorf("%w: %w", device.ErrLost, fault)
	case "is never lost":
		return errors.New(fault.Error())
	}
	return fault
}

func (s *brokenStream) Close() error {
	if s.broken.flaw == "fails to close" {
		return errors.New("busy")
	}
	return s.Stream.Close()
}

func endingWith(result error) driverkit.Hook {
	return func(_ device.Accelerator, stream device.Stream) func() {
		s, end := stream.(*brokenStream), make(chan struct{})
		s.commands++
		mockdevice.Launch(s.Stream, func() error {
			<-end
			return result
		})
		return func() { close(end) }
	}
}

func runCase(t *testing.T, flaw, name string, watchdog time.Duration) error {
	cause := errors.New("illegal address")
	config := driverkit.Config{
		Hold: endingWith(nil), Fault: endingWith(cause), LastingFault: endingWith(fmt.Errorf("%w: %w", device.ErrLost, cause)),
		Cause: cause.Error(), Watchdog: watchdog,
	}
	b := &broken{flaw: flaw, over: t.Context().Done()}
	if name == "memory/freed" {
		b.Capacity = 1 << 16
	}
	c := driverkit.Cases[slices.IndexFunc(driverkit.Cases, func(c driverkit.Case) bool { return c.Name == name })]
	return c.Run(func() device.Accelerator { return b }, config)
}

const hangs = "a call has not returned"

func TestTheCasesFailABrokenDriver(t *testing.T) {
	for _, test := range []struct{ flaw, name, want string }{
		{"reports the free memory", "info", "and is now"},
		{"gives a block twice", "memory/blocks", "block 5, after the others were written"},
		{"misaligns", "memory/page_locked", "not aligned"},
		{"rounds page-locked memory up", "memory/page_locked", "has returned 8 bytes"},
		{"has its own error for no room", "memory/running_out", "error 2: want an error that wraps device.ErrOutOfMemory"},
		{"has its own error for no room", "device/running_out", "want an error that wraps device.ErrOutOfMemory"},
		{"stays out of memory", "memory/running_out", "Alloc: out of memory"},
		{"never frees", "memory/freed", "after 32 such blocks were freed"},
		{"ignores the offset", "copies/upload", "from offset 0 to offset 1: byte 0"},
		{"ignores the offset", "streams/concurrent", "a part of a block"},
		{"ignores the offset", "events/elsewhere", "work that another goroutine waits for"},
		{"ignores the offset", "device/copies", "after a chain of copy ops"},
		{"panics", "copies/upload", "no upload"},
		{"copies whole words", "copies/download", "a download of 1 bytes from offset 0 to offset 0: byte 1"},
		{"swaps the offsets", "copies/within", "a copy of 1 bytes from offset 0 to offset 1"},
		{"needs two blocks", "copies/within", "of one block: the copy overlaps"},
		{"truncates", "copies/large", "byte 4194304"},
		{"has a stream for downloads", "streams/order", "pieces that go through one block"},
		{"drops uploads of zeros", "device/pool", "zeros in a block that has been used"},
		{"does not wait", "streams/held", "has returned while the stream was held"},
		{"does not wait", "device/held", "has ended while its work was held"},
		{"skips an empty event", "streams/held", "with no work of its own"},
		{"skips an empty event", "events/empty", "work before the previous event"},
		{"has 2,000 events", "events/many", "too many callbacks"},
		{"blocks in a download", "streams/held", hangs},
		{"waits under the stream's lock", "events/beside_work", hangs},
		{"waits under the device's lock", "streams/independent", hangs},
		{"waits for a callback", "faults/pending", hangs},
		{"swallows a fault", "faults/before_record", "has not reported the fault"},
		{"swallows a fault", "faults/op", "has not reported the fault"},
		{"drops the cause", "faults/pending", "want the cause"},
		{"repeats a fault", "faults/pending", "ahead of a fault: illegal address"},
		{"is lost by any fault", "faults/pending", "for a fault that does not last"},
		{"is never lost", "faults/lasting", "does not wrap device.ErrLost"},
		{"fails to close", "streams/order", "closing a stream: busy"},
	} {
		t.Run(test.flaw+"/"+test.name, func(t *testing.T) {
			watchdog := time.Minute
			if test.want == hangs {
				t.Parallel()
				watchdog = 300 * time.Millisecond
			}
			assert.ErrorContains(t, runCase(t, test.flaw, test.name, watchdog), test.want)
		})
	}
}

// This shows that it is the flaws that hang, and not what they are built into.
func TestTheCasesPassTheSameDriverWithNoFlaw(t *testing.T) {
	for _, name := range []string{"memory/freed", "streams/held", "streams/independent", "events/beside_work", "faults/pending"} {
		assert.NoError(t, runCase(t, "", name, time.Minute), name)
	}
}

func TestALeakedGoroutineFailsACase(t *testing.T) {
	require.ErrorContains(t, runCase(t, "leaks", "streams/order", time.Minute), "goroutines are left")
}

func TestACaseSkipsWithoutItsHook(t *testing.T) {
	reasons := map[string]int{}
	for _, c := range driverkit.Cases {
		reasons[c.Skip(driverkit.Config{})]++
	}
	assert.Equal(t, map[string]int{"": 17, "the suite has no Hold": 4, "the suite has no Fault": 3, "the suite has no LastingFault": 1}, reasons)
}
