package staging

import (
	"context"
	"runtime"
	"slices"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
)

// Batch makes many copies and conversions with few waits for a device. One between host buffers is made at once, and the
// others by Flush, in no particular order. So no destination may overlap another, or any source but one that it is the
// same as. The zero value is empty, and so is a batch that has been flushed.
type Batch struct {
	within []move // copies within one device, which need no host memory
	staged []move
}

// move is kernel.Convert of src into dst.
type move struct {
	dst, src tensor.Buffer
	factor   float64
}

// Copy overwrites dst with src, which has as many bytes.
func (b *Batch) Copy(dst, src tensor.Buffer) {
	if !dst.OnDevice() && !src.OnDevice() {
		copy(dst.Bytes(), src.Bytes())
		return
	}
	next := move{As(tensor.U8, dst), As(tensor.U8, src), 1}
	switch {
	case Same(dst, src):
	case DeviceOf(dst) == DeviceOf(src):
		b.within = appendCopy(b.within, next)
	default:
		b.staged = appendCopy(b.staged, next)
	}
}

// Convert is kernel.Convert.
func (b *Batch) Convert(dst, src tensor.Buffer, factor float64) {
	switch {
	case !dst.OnDevice() && !src.OnDevice():
		kernel.Convert(dst, src, factor)
	case dst.DType() == src.DType() && factor == 1:
		b.Copy(dst, src)
	case src.Len() > 0:
		b.staged = append(b.staged, move{dst, src, factor})
	}
}

// appendCopy lengthens the last copy if next goes on where that ends, as those of consecutive rows do.
func appendCopy(moves []move, next move) []move {
	if len(moves) > 0 {
		last := &moves[len(moves)-1]
		dst, dstFollows := joined(last.dst, next.dst)
		src, srcFollows := joined(last.src, next.src)
		if dstFollows && srcFollows {
			last.dst, last.src = dst, src
			return moves
		}
	}
	return append(moves, next)
}

// joined returns a and b as one buffer, if both are bytes of one block of device memory and b begins where a ends.
func joined(a, b tensor.Buffer) (both tensor.Buffer, ok bool) {
	memoryA, offsetA := MemoryOf(a)
	memoryB, offsetB := MemoryOf(b)
	if memoryA == nil || memoryA != memoryB || a.DType() != tensor.U8 || offsetA+a.Len() != offsetB {
		return tensor.Buffer{}, false
	}
	return BufferIn(memoryA, tensor.U8, offsetA, a.Len()+b.Len()), true
}

// Flush carries out what is left. If it fails, the destinations hold no particular value.
func (b *Batch) Flush(ctx context.Context) error {
	if len(b.within)+len(b.staged) == 0 {
		return nil
	}
	within, staged := b.within, b.staged
	*b = Batch{}
	for len(within) > 0 {
		device := DeviceOf(within[0].dst)
		n := slices.IndexFunc(within, func(m move) bool { return DeviceOf(m.dst) != device })
		if n < 0 {
			n = len(within)
		}
		if err := copyWithin(ctx, device, within[:n]); err != nil {
			return err
		}
		within = within[n:]
	}
	return stage(ctx, staged)
}

func copyWithin(ctx context.Context, device Device, moves []move) error {
	copier, err := device.OpenCopier()
	if err != nil {
		return err
	}
	defer copier.Close()
	for i := 0; i < len(moves) && err == nil; i++ {
		err = copier.Copy(moves[i].dst, moves[i].src)
	}
	defer runtime.KeepAlive(moves) // The memory of a buffer that the collector finds may be given to another.
	return finish(ctx, copier, "copy", err)
}

// stage carries moves out on the host.
func stage(ctx context.Context, moves []move) error {
	rounds := divide(moves)
	return Rounds(ctx, len(rounds),
		func(round int) []Operand {
			operands := make([]Operand, 0, 2*len(rounds[round]))
			for _, m := range rounds[round] {
				operands = append(operands, Out(m.dst), In(m.src))
			}
			return operands
		},
		func(round int, host []tensor.Buffer) error {
			for i, m := range rounds[round] {
				kernel.Convert(host[2*i], host[2*i+1], m.factor)
			}
			return nil
		})
}

// divide cuts and groups moves into rounds that each have about PieceBytes on either side.
func divide(moves []move) [][]move {
	var s schedule[move]
	for _, m := range moves {
		elementSize := max(m.dst.DType().Size(), m.src.DType().Size())
		length := PieceBytes / elementSize
		for from := 0; from < m.src.Len(); from += length {
			to := min(from+length, m.src.Len())
			s.add(move{m.dst.Slice(from, to), m.src.Slice(from, to), m.factor}, (to-from)*elementSize)
		}
	}
	return s.rounds
}
