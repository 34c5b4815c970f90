package staging

import (
	"context"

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
	p := pipeline{ctx: ctx}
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

// schedule groups items, in their order, into rounds that each stage at most [PieceBytes]. The zero value has no round.
type schedule[T any] struct {
	rounds [][]T
	room   int // in the last round
}

// add takes an item that stages so many bytes, which are no more than [PieceBytes].
func (s *schedule[T]) add(item T, bytes int) {
	if len(s.rounds) == 0 || aligned(bytes) > s.room {
		s.rounds, s.room = append(s.rounds, nil), PieceBytes
	}
	s.room -= aligned(bytes)
	last := &s.rounds[len(s.rounds)-1]
	*last = append(*last, item)
}
