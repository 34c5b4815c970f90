package staging

import (
	"context"
	"errors"

	"github.com/varflow/varflow/tensor"
)

// PieceBytes is how much of a buffer a round should take: enough to hide the cost of waiting for a device, and little
// enough to stay in cache.
const PieceBytes = 2 << 20

// Rounds runs host code count times, on data that may be anywhere. operands says what a round works on. visit gets one
// host buffer for each of them, which is lent for the call.
//
// While visit runs, the next round's data is already being read and the last one's may still be being written. So a round
// must not read what an earlier one writes. If visit fails, its round writes nothing back, and no other is visited.
func Rounds(ctx context.Context, count int, operands func(round int) []Operand, visit func(round int, host []tensor.Buffer) error) (err error) {
	if count == 0 {
		return nil
	}
	p := pipeline{ctx: ctx, overlaps: count > 1}
	defer func() {
		if failure := p.close(); err == nil {
			err = failure
		}
	}()

	if err := p.load(p.slot(0), operands(0)); err != nil {
		return err
	}
	for round := range count {
		if round+1 < count {
			if err := p.load(p.slot(round+1), operands(round+1)); err != nil {
				return err
			}
		}
		s := p.slot(round)
		if err := s.await(); err != nil {
			return err
		}
		if err := visit(round, s.host); err != nil {
			return err
		}
		if err := p.store(s); err != nil {
			return err
		}
	}
	return nil
}

// Pieces is [Rounds] over operands that each are one buffer of n elements, or the zero Buffer. visit gets the elements
// from from up to to of each, length at a time. An operand that is written must not be shifted against one that is read.
func Pieces(ctx context.Context, n, length int, operands []Operand, visit func(from, to int, host []tensor.Buffer) error) error {
	bounds := func(round int) (from, to int) { return round * length, min((round+1)*length, n) }
	return Rounds(ctx, (n+length-1)/length,
		func(round int) []Operand {
			pieces := make([]Operand, len(operands))
			for i, whole := range operands {
				pieces[i] = whole.slice(bounds(round))
			}
			return pieces
		},
		func(round int, host []tensor.Buffer) error {
			from, to := bounds(round)
			return visit(from, to, host)
		})
}

// PieceLength returns the elements of dtype in [PieceBytes].
func PieceLength(dtype tensor.DType) int { return PieceBytes / max(dtype.Size(), 1) }

// pipeline is the state of one call of Rounds.
type pipeline struct {
	ctx context.Context
	// device is that of the first device buffer that is met. Page-locked memory serves one device, so the buffers of any
	// other are copied through their own, with a wait for each.
	device Device
	// With more than one round, each direction has a queue of its own, so that the two overlap.
	overlaps           bool
	downloads, uploads Copier
	// One round is being loaded, one visited and one stored.
	slots [3]slot
}

// slot is the host memory of a round.
type slot struct {
	operands   []Operand
	host       []tensor.Buffer
	memory     []byte
	pageLocked bool
	wait       func() error // for the copies into or out of memory, if any are under way
}

func (p *pipeline) slot(round int) *slot { return &p.slots[round%len(p.slots)] }

func (s *slot) await() error {
	wait := s.wait
	if wait == nil {
		return nil
	}
	s.wait = nil
	return wait()
}

// operandAlignment suits every dtype, and keeps operands out of each other's cache lines.
const operandAlignment = 64

func aligned(size int) int { return (size + operandAlignment - 1) &^ (operandAlignment - 1) }

// load starts to fill a slot, once the round that had it before has been stored.
func (p *pipeline) load(s *slot, operands []Operand) error {
	if err := s.await(); err != nil {
		return err
	}
	if err := p.layOut(s, operands); err != nil {
		return err
	}
	var err error
	downloading := false
	eachStaged(s, func(o Operand) []tensor.Buffer { return o.from }, func(place, part tensor.Buffer) {
		switch {
		case err != nil:
		case part.OnDevice() && DeviceOf(part) == p.device:
			downloading = true
			err = p.downloads.Download(place.Bytes(), part)
		default:
			err = Copy(p.ctx, place, part)
		}
	})
	if downloading {
		s.wait = p.downloads.Record(p.ctx, "download")
	}
	return err
}

// store starts to write a slot back.
func (p *pipeline) store(s *slot) error {
	var err error
	uploading := false
	eachStaged(s, func(o Operand) []tensor.Buffer { return o.to }, func(place, part tensor.Buffer) {
		switch {
		case err != nil:
		case part.OnDevice() && DeviceOf(part) == p.device:
			uploading = true
			err = p.uploads.Upload(part, place.Bytes())
		default:
			err = Copy(p.ctx, part, place)
		}
	})
	if uploading {
		s.wait = p.uploads.Record(p.ctx, "upload")
	}
	return err
}

// eachStaged calls do for each part on one side of the operands that need a copy, with its place in the slot's memory.
func eachStaged(s *slot, side func(Operand) []tensor.Buffer, do func(place, part tensor.Buffer)) {
	for i, o := range s.operands {
		if _, ok := o.asItIs(); ok {
			continue
		}
		at := 0
		for _, part := range side(o) {
			if n := part.Len(); n > 0 {
				do(s.host[i].Slice(at, at+n), part)
				at += n
			}
		}
	}
}

// layOut gives each operand its host buffer.
func (p *pipeline) layOut(s *slot, operands []Operand) error {
	size := 0
	for _, o := range operands {
		if _, ok := o.asItIs(); !ok {
			size += aligned(o.size())
			if err := p.openFor(o); err != nil {
				return err
			}
		}
	}
	if err := p.reserve(s, size); err != nil {
		return err
	}

	s.operands, s.host = operands, s.host[:0]
	rest := s.memory
	for _, o := range operands {
		b, ok := o.asItIs()
		if !ok {
			b = tensor.BufferOfBytes(o.dtype(), rest[:o.size()])
			rest = rest[aligned(o.size()):]
		}
		s.host = append(s.host, b)
	}
	return nil
}

// openFor opens the queues, if o is the first operand on a device.
func (p *pipeline) openFor(o Operand) (err error) {
	if p.device != nil {
		return nil
	}
	if p.device = o.device(); p.device == nil {
		return nil
	}
	if p.downloads, err = p.device.OpenCopier(); err != nil {
		return err
	}
	p.uploads = p.downloads
	if p.overlaps {
		p.uploads, err = p.device.OpenCopier()
	}
	return err
}

// reserve gives a slot at least size bytes, which are page-locked once a device has been met.
func (p *pipeline) reserve(s *slot, size int) (err error) {
	pageLocked := p.device != nil
	if size == 0 || (size <= len(s.memory) && s.pageLocked == pageLocked) {
		return nil
	}
	p.empty(s)
	if !pageLocked {
		s.memory = tensor.NewBuffer(tensor.U8, size).Bytes()
		return nil
	}
	s.memory, err = p.downloads.TakePageLocked(size)
	s.pageLocked = err == nil
	return err
}

func (p *pipeline) empty(s *slot) {
	if s.pageLocked {
		p.downloads.ReturnPageLocked(s.memory)
	}
	s.memory, s.pageLocked = nil, false
}

// close waits for the copies that are under way, and gives back what the pipeline has taken.
func (p *pipeline) close() error {
	var failures []error
	for i := range p.slots {
		failures = append(failures, p.slots[i].await())
		p.empty(&p.slots[i])
	}
	if p.uploads != nil && p.overlaps {
		p.uploads.Close()
	}
	if p.downloads != nil {
		p.downloads.Close()
	}
	return errors.Join(failures...)
}
