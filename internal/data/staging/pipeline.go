package staging

import (
	"context"
	"errors"
	"slices"

	"github.com/varflow/varflow/tensor"
)

// pipeline is the state of one call of Rounds.
//
// Two slots take turns. While the host visits one, the device uploads the other's last round and then downloads its next.
// All copies go on one stream, whose order keeps that download behind the upload, so the host waits once in a round.
type pipeline struct {
	ctx context.Context
	// device is that of the first device buffer that is met. Page-locked memory serves one device, so the buffers of any
	// other are copied through their own, with a wait for each.
	device Device
	copier Copier
	slots  [2]slot
}

// slot is the host memory of a round.
type slot struct {
	operands []Operand
	// earlier keeps the last round's operands from the garbage collector, since their upload may be under way.
	earlier    []Operand
	host       []tensor.Buffer
	memory     []byte
	pageLocked bool
	waits      []func() error // for the copies out of memory and into it that are under way
}

func (p *pipeline) slot(round int) *slot { return &p.slots[round%len(p.slots)] }

// await returns once the host may touch the slot's memory, with the first failure of its copies.
func (s *slot) await() (first error) {
	for _, wait := range s.waits {
		if err := wait(); first == nil {
			first = err
		}
	}
	s.waits = s.waits[:0]
	return first
}

// operandAlignment suits every dtype, and keeps operands out of each other's cache lines.
const operandAlignment = 64

func aligned(size int) int { return (size + operandAlignment - 1) &^ (operandAlignment - 1) }

// load starts to fill a slot, whose last round may still be on its way to the device.
func (p *pipeline) load(s *slot, operands []Operand) error {
	if err := p.layOut(s, operands); err != nil {
		return err
	}
	downloads := false
	err := s.eachPart(func(o Operand) []tensor.Buffer { return o.from }, func(place, part tensor.Buffer) error {
		if p.copies(part) {
			downloads = true
			return p.copier.Download(place.Bytes(), part)
		}
		if err := s.await(); err != nil {
			return err
		}
		return Copy(p.ctx, place, part)
	})
	if downloads {
		s.waits = append(s.waits, p.copier.Record(p.ctx, "download"))
	}
	return err
}

// store starts to write a slot back.
func (p *pipeline) store(s *slot) error {
	uploads := false
	err := s.eachPart(func(o Operand) []tensor.Buffer { return o.to }, func(place, part tensor.Buffer) error {
		if p.copies(part) {
			uploads = true
			return p.copier.Upload(part, place.Bytes())
		}
		return Copy(p.ctx, part, place)
	})
	if uploads {
		s.waits = append(s.waits, p.copier.Record(p.ctx, "upload"))
	}
	return err
}

// copies tells whether the pipeline's own stream can copy b.
func (p *pipeline) copies(b tensor.Buffer) bool { return b.OnDevice() && DeviceOf(b) == p.device }

// eachPart calls do for each part on one side of the operands that need a copy, with its place in the slot's memory.
func (s *slot) eachPart(side func(Operand) []tensor.Buffer, do func(place, part tensor.Buffer) error) error {
	for i, o := range s.operands {
		if _, ok := o.asItIs(); ok {
			continue
		}
		at := 0
		for _, part := range side(o) {
			if part.Len() == 0 {
				continue
			}
			if err := do(s.host[i].Slice(at, at+part.Len()), part); err != nil {
				return err
			}
			at += part.Len()
		}
	}
	return nil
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

	s.earlier, s.operands, s.host = s.operands, operands, slices.Grow(s.host[:0], len(operands))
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

// openFor opens the stream, if o is the first operand on a device.
func (p *pipeline) openFor(o Operand) (err error) {
	if p.device != nil {
		return nil
	}
	if p.device = o.device(); p.device != nil {
		p.copier, err = p.device.OpenCopier()
	}
	return err
}

// reserve gives a slot at least size bytes, which are page-locked once a device has been met.
func (p *pipeline) reserve(s *slot, size int) (err error) {
	pageLocked := p.device != nil
	if size == 0 || (size <= len(s.memory) && s.pageLocked == pageLocked) {
		return nil
	}
	if err := p.empty(s); err != nil {
		return err
	}
	if !pageLocked {
		s.memory = tensor.NewBuffer(tensor.U8, size).Bytes()
		return nil
	}
	s.memory, err = p.copier.TakePageLocked(size)
	s.pageLocked = err == nil
	return err
}

// empty waits for a slot's copies, and gives its memory back.
func (p *pipeline) empty(s *slot) error {
	err := s.await()
	if s.pageLocked {
		p.copier.ReturnPageLocked(s.memory)
	}
	s.memory, s.pageLocked = nil, false
	return err
}

// close waits for the copies that are under way, and gives back what the pipeline has taken.
func (p *pipeline) close() error {
	err := errors.Join(p.empty(&p.slots[0]), p.empty(&p.slots[1]))
	if p.copier != nil {
		p.copier.Close()
	}
	return err
}
