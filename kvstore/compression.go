package kvstore

import (
	"fmt"
	"math"

	"github.com/varflow/varflow/horovod"
)

// Compression sends a code of one or two bits for each element of a push. What the code does not stand for stays with
// the worker, as a residual that is added to its next push. The zero value is none.
//
// The codes are MXNet's: the first element in the highest bits, padded to four bytes.
type Compression struct {
	bits      int
	threshold float32
}

// OneBit sends +1 for a value above the threshold, and otherwise -1.
func OneBit(threshold float32) Compression { return Compression{1, threshold} }

// TwoBit sends the threshold, which must be positive, with the value's sign if the value reaches it, and otherwise 0.
func TwoBit(threshold float32) Compression { return Compression{2, threshold} }

func (c Compression) check() error {
	if t := float64(c.threshold); math.IsNaN(t) || math.IsInf(t, 0) || (c.bits == 2 && t <= 0) {
		return fmt.Errorf("%d-bit compression with the threshold %v", c.bits, t)
	}
	return nil
}

func (c Compression) size(elements int) int { return (elements*c.bits + 31) / 32 * 4 }

// values gives what each code stands for.
func (c Compression) values() [4]float32 {
	if c.bits == 1 {
		return [4]float32{-1, 1}
	}
	return [4]float32{0, 0, -c.threshold, c.threshold}
}

// encode adds grad to residual, and takes out of it what the codes that it returns stand for.
func (c Compression) encode(residual, grad []float32) []byte {
	codes, values := make([]byte, c.size(len(grad))), c.values()
	for i, g := range grad {
		x, code := residual[i]+g, byte(0)
		switch {
		case c.bits == 1 && x > c.threshold:
			code = 0b1
		case c.bits == 2 && x >= c.threshold:
			code = 0b11
		case c.bits == 2 && x <= -c.threshold:
			code = 0b10
		}
		residual[i] = x - values[code]
		codes[i*c.bits/8] |= code << (8 - c.bits - i*c.bits%8)
	}
	return codes
}

func (c Compression) decode(dst []float32, codes []byte) {
	values := c.values()
	for i := range dst {
		dst[i] = values[codes[i*c.bits/8]>>(8-c.bits-i*c.bits%8)&(1<<c.bits-1)]
	}
}

// checkFinite refuses a push that would leave a NaN or an infinity in the residual, where it would stay for good.
func checkFinite(residual, grad []float32) error {
	for i, g := range grad {
		if x := float64(residual[i] + g); math.IsNaN(x) || math.IsInf(x, 0) {
			return fmt.Errorf("element %d is %w, and cannot be compressed", i, horovod.ErrNotFinite)
		}
	}
	return nil
}
