package tensor

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/varflow/varflow/internal/data/rawbuffer"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/vars"
)

// CheckFinite returns an error that wraps [vars.ErrNotFinite] and gives the index and value of t's first NaN or infinity,
// if it has one. It knows every dtype that can hold such a value, and copies data that is on a device to the host in pieces.
// Call it inside an op that declares t, in Engine.Do, or when nothing is pending on t.
func (t *Tensor) CheckFinite(ctx context.Context) error {
	if err := recording.Forbid(ctx, "Tensor.CheckFinite"); err != nil {
		return err
	}
	dtype := t.DType()
	find := nonFiniteFinders[dtype]
	if find == nil {
		return nil
	}
	checkPiece := func(offset int, piece []byte) error {
		at, value := find(piece)
		if at < 0 {
			return nil
		}
		return fmt.Errorf("%v at %v of %v is %w", value, t.indexOf((offset+at)/dtype.Size()), t, vars.ErrNotFinite)
	}
	if t.OnDevice() {
		return rawbuffer.ScanDevice(ctx, rawbuffer.Buffer(t.buffer), checkPiece)
	}
	return checkPiece(0, t.buffer.Bytes())
}

// indexOf turns the position of an element in memory into one for each dimension.
func (t *Tensor) indexOf(position int) []int {
	index := make([]int, len(t.shape))
	for i, d := range slices.Backward(t.shape) {
		index[i] = position % d
		position /= d
	}
	return index
}

// nonFiniteFinder returns the first byte of the first value that is not finite, or -1.
type nonFiniteFinder func(data []byte) (at int, value float64)

var nonFiniteFinders = [len(dtypes)]nonFiniteFinder{
	F16:    ieeeLayout{size: 2, fractionBits: 10}.find,
	BF16:   ieeeLayout{size: 2, fractionBits: 7}.find,
	F32:    ieeeLayout{size: 4, fractionBits: 23}.find,
	F64:    ieeeLayout{size: 8, fractionBits: 52}.find,
	C64:    ieeeLayout{size: 4, fractionBits: 23}.find,
	F8E5M2: ieeeLayout{size: 1, fractionBits: 2}.find,

	// These have no infinity, and set only a pattern or two aside for NaN.
	F8E4M3:     findBytes(0x7f, 0xff),
	F8E4M3FNUZ: findBytes(0x80),
	F8E5M2FNUZ: findBytes(0x80),
	F8E8M0:     findBytes(0xff),
}

func findBytes(nans ...byte) nonFiniteFinder {
	return func(data []byte) (int, float64) {
		first := -1
		for _, nan := range nans {
			if at := bytes.IndexByte(data, nan); at >= 0 {
				first, data = at, data[:at]
			}
		}
		return first, math.NaN()
	}
}

// ieeeLayout is a float of size bytes: a sign, an exponent and a fraction. It is not finite if the exponent is all ones.
type ieeeLayout struct{ size, fractionBits int }

func (l ieeeLayout) find(data []byte) (at int, value float64) {
	sign, lowest := uint64(1)<<(8*l.size-1), uint64(1)<<l.fractionBits
	exponent := sign - lowest
	for at = l.skipFinite(data, sign, lowest); at < len(data); at += l.size {
		switch bits := l.load(data[at:]); {
		case bits&exponent != exponent:
		case bits&(lowest-1) != 0:
			return at, math.NaN()
		case bits&sign != 0:
			return at, math.Inf(-1)
		default:
			return at, math.Inf(1)
		}
	}
	return -1, 0
}

// skipFinite counts the bytes in the leading blocks of data that are all finite. It tests all the floats of a word at once:
// adding one to an exponent carries into the place of the sign only if it is all ones.
func (l ieeeLayout) skipFinite(data []byte, sign, lowest uint64) (skipped int) {
	const blockBytes = 32
	inEachFloat := math.MaxUint64 / (sign<<1 - 1)
	signs, ones := sign*inEachFloat, lowest*inEachFloat
	exponents := signs - ones
	carries := func(word []byte) uint64 { return binary.NativeEndian.Uint64(word)&exponents + ones }
	rest := data
	for len(rest) >= blockBytes && (carries(rest)|carries(rest[8:])|carries(rest[16:])|carries(rest[24:]))&signs == 0 {
		rest = rest[blockBytes:]
	}
	return len(data) - len(rest)
}

func (l ieeeLayout) load(data []byte) uint64 {
	switch l.size {
	case 1:
		return uint64(data[0])
	case 2:
		return uint64(binary.NativeEndian.Uint16(data))
	case 4:
		return uint64(binary.NativeEndian.Uint32(data))
	default:
		return binary.NativeEndian.Uint64(data)
	}
}
