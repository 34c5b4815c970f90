package staging

import (
	"context"
	"slices"

	"github.com/varflow/varflow/internal/data/rawbuffer"
	"github.com/varflow/varflow/tensor"
)

// Visit is shown some bytes of buffer i of a list, from offset on. They are lent for the call.
type Visit func(i, offset int, piece []byte) error

// Scan shows visit the bytes of all buffers, in order, with few waits for a device. It leaves out the empty ones. A host
// buffer comes whole, and so does any other of at most [PieceBytes]. Scan stops at the first failure, and shows nothing
// that a copy has failed to deliver.
func Scan(ctx context.Context, buffers []tensor.Buffer, visit Visit) error {
	return walk(ctx, buffers, In, visit)
}

func init() {
	rawbuffer.ScanDevice = func(ctx context.Context, raw rawbuffer.Buffer, visit func(offset int, piece []byte) error) error {
		b := tensor.Buffer(raw)
		if !HasValue(b) {
			return nil
		}
		return Scan(ctx, []tensor.Buffer{b}, func(_, offset int, piece []byte) error { return visit(offset, piece) })
	}
}

// Overwrite is [Scan] for a visit that overwrites each piece whole, without reading it. If it fails, the buffers hold no
// particular value. Buffers may overlap if they are given the same bytes there.
func Overwrite(ctx context.Context, buffers []tensor.Buffer, visit Visit) error {
	return walk(ctx, buffers, Out, visit)
}

// section is the bytes of buffer i of a list, from offset on.
type section struct {
	i, offset int
	bytes     tensor.Buffer
}

func walk(ctx context.Context, buffers []tensor.Buffer, operand func(...tensor.Buffer) Operand, visit Visit) error {
	if !slices.ContainsFunc(buffers, tensor.Buffer.OnDevice) {
		return walkHost(buffers, visit)
	}
	rounds := sections(buffers)
	return Rounds(ctx, len(rounds),
		func(round int) []Operand {
			operands := make([]Operand, len(rounds[round]))
			for k, s := range rounds[round] {
				operands[k] = operand(s.bytes)
			}
			return operands
		},
		func(round int, host []tensor.Buffer) error {
			for k, s := range rounds[round] {
				if err := visit(s.i, s.offset, host[k].Bytes()); err != nil {
					return err
				}
			}
			return nil
		})
}

func walkHost(buffers []tensor.Buffer, visit Visit) error {
	for i, b := range buffers {
		if b.Len() == 0 {
			continue
		}
		if err := visit(i, 0, b.Bytes()); err != nil {
			return err
		}
	}
	return nil
}

// sections cuts and groups buffers into rounds that each stage at most PieceBytes.
func sections(buffers []tensor.Buffer) [][]section {
	var s schedule[section]
	for i, b := range buffers {
		switch size := Size(b); {
		case size == 0:
		case !b.OnDevice():
			s.add(section{i, 0, b}, 0)
		default:
			for from := 0; from < size; from += PieceBytes {
				to := min(from+PieceBytes, size)
				s.add(section{i, from, As(tensor.U8, b).Slice(from, to)}, to-from)
			}
		}
	}
	return s.rounds
}
