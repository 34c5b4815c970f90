package wire

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"

	"github.com/varflow/varflow/tensor"
)

// ErrMalformed is the error of a message that is cut short, too long or out of range.
var ErrMalformed = errors.New("malformed message")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is CRC-32C, which processors compute in hardware.
func Checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// AppendInt appends a number of any sign.
func AppendInt(b []byte, n int) []byte { return binary.AppendVarint(b, int64(n)) }

// AppendBool appends a flag.
func AppendBool(b []byte, flag bool) []byte {
	if flag {
		return AppendInt(b, 1)
	}
	return AppendInt(b, 0)
}

// AppendBytes appends s after its length.
func AppendBytes[S ~string | ~[]byte](b []byte, s S) []byte {
	return append(AppendInt(b, len(s)), s...)
}

// Reader takes a message apart. After its first error every method returns zero, so Close alone needs checking.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader reads from message.
func NewReader(message []byte) *Reader { return &Reader{rest: message} }

// Int reads a number from low to high.
func (r *Reader) Int(low, high int) int {
	n, size := binary.Varint(r.rest)
	if size <= 0 || n < int64(low) || n > int64(high) {
		r.Fail()
		return 0
	}
	r.rest = r.rest[size:]
	return int(n)
}

// Bool reads a flag.
func (r *Reader) Bool() bool { return r.Int(0, 1) == 1 }

// DType reads the number of a known dtype.
func (r *Reader) DType() tensor.DType {
	dtype := r.OptionalDType()
	if dtype == 0 {
		r.Fail()
	}
	return dtype
}

// OptionalDType is DType that also accepts 0, for none.
func (r *Reader) OptionalDType() tensor.DType {
	dtype := tensor.DType(r.Int(0, math.MaxUint8))
	if dtype != 0 && dtype.Size() == 0 {
		r.Fail()
		return 0
	}
	return dtype
}

// Count reads the length of a list whose items take at least a byte each, so that it is safe to allocate.
func (r *Reader) Count() int {
	n := r.Int(0, math.MaxInt)
	if n > len(r.rest) {
		r.Fail()
		return 0
	}
	return n
}

// Bytes reads what AppendBytes wrote. The result shares the message's memory.
func (r *Reader) Bytes() []byte {
	n := r.Count()
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// Text is Bytes as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// More tells whether anything is left to read.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Fail marks the message as malformed.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// Failed tells whether the message has been found malformed.
func (r *Reader) Failed() bool { return r.failed }

// Close returns ErrMalformed unless the message has been read whole, without an error.
func (r *Reader) Close() error {
	if r.failed || r.More() {
		return ErrMalformed
	}
	return nil
}
