package tensor

import (
	"math"
	"strconv"

	"github.com/x448/float16"
)

// Float16 is an IEEE 754 half float. Its Float32 method widens it.
type Float16 = float16.Float16

// ToFloat16 rounds f to the nearest Float16, ties to even.
func ToFloat16(f float32) Float16 { return float16.Fromfloat32(f) }

// BFloat16 is the upper half of a float32.
type BFloat16 uint16

// ToBFloat16 rounds f to the nearest BFloat16, ties to even. A NaN stays a NaN.
func ToBFloat16(f float32) BFloat16 {
	const quietNaN = 0x0040
	b := math.Float32bits(f)
	if math.IsNaN(float64(f)) {
		return BFloat16(b>>16 | quietNaN)
	}
	return BFloat16((b + 0x7fff + b>>16&1) >> 16)
}

// Float32 widens b, exactly.
func (b BFloat16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }

func (b BFloat16) String() string { return strconv.FormatFloat(float64(b.Float32()), 'g', -1, 32) }
