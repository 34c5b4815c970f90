package device

import (
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// stagingDevice implements staging.Device, and so keeps those methods out of the API of Device.
type stagingDevice struct{ *Device }

func (d stagingDevice) NewBuffer(dtype tensor.DType, n int) tensor.Buffer {
	return (&allocation{device: d.Device}).buffer(dtype, n)
}

func (d stagingDevice) Hold() (release func(), err error) { return d.leave, d.enter() }

func (d stagingDevice) Lose(cause error) {
	d.abandoned.Store(true)
	if !errors.Is(cause, ErrLost) {
		cause = fmt.Errorf("%w: %w", ErrLost, cause)
	}
	_ = d.noteFailure(cause) // The device keeps the error.
}

func (d stagingDevice) OpenCopier() (staging.Copier, error) {
	if err := d.enter(); err != nil {
		return nil, err
	}
	c, number := d.takeIdleCopier()
	if c != nil {
		return c, nil
	}
	stream, err := d.newStream()
	if err != nil {
		d.leave()
		return nil, err
	}
	return &copier{bufferStream: bufferStream{d.Device, stream}, track: track{name: fmt.Sprintf("%s staging %d", d.name, number)}}, nil
}

// takeIdleCopier returns a copier that nobody uses, or else the number for a new one.
func (d *Device) takeIdleCopier() (idle *copier, number int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n := len(d.idleCopiers); n > 0 {
		idle, d.idleCopiers = d.idleCopiers[n-1], d.idleCopiers[:n-1]
		return idle, 0
	}
	d.copiers++
	return nil, d.copiers
}

// bufferStream starts copies of device buffers, where a Stream takes addresses.
type bufferStream struct {
	device *Device
	stream Stream
}

func (s bufferStream) Upload(dst tensor.Buffer, src []byte) error {
	to, err := s.device.locate(dst)
	if err != nil {
		return err
	}
	return s.device.noteFailure(s.stream.Upload(to, src))
}

func (s bufferStream) Download(dst []byte, src tensor.Buffer) error {
	from, err := s.device.locate(src)
	if err != nil {
		return err
	}
	return s.device.noteFailure(s.stream.Download(dst, from))
}

func (s bufferStream) Copy(dst, src tensor.Buffer) error {
	to, err := s.device.locate(dst)
	if err != nil {
		return err
	}
	from, err := s.device.locate(src)
	if err != nil {
		return err
	}
	return s.device.noteFailure(s.stream.Copy(to, from, staging.Size(src)))
}

// copier implements staging.Copier.
type copier struct {
	bufferStream
	track track
}

func (c *copier) Record(ctx context.Context, name string) (wait func() error) {
	s := beginSpan(ctx, name)
	event := c.stream.Record()
	return func() error {
		err := c.device.noteFailure(event.Wait())
		c.track.end(s)
		return c.device.noteOutcome(err)
	}
}

func (c *copier) TakePageLocked(size int) ([]byte, error) {
	block, err := c.device.pageLocked.take(size)
	return block, c.device.noteFailure(err)
}

func (c *copier) ReturnPageLocked(block []byte) { c.device.pageLocked.put(block) }

func (c *copier) Close() {
	d := c.device
	d.mu.Lock()
	d.idleCopiers = append(d.idleCopiers, c)
	d.mu.Unlock()
	d.leave()
}
