package conformance

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"unsafe"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

const (
	ruleBounds = "a call touches nothing outside its buffers"
	ruleSource = "a source is not changed"
	ruleLate   = "no buffer is used after its call has returned"
)

// span is size bytes of a pattern that repeats without end, from some byte of it on. So data of any length costs neither
// memory nor time to describe.
type span struct {
	pattern    []byte
	from, size int
}

// pieces yields the span's bytes, with the place of each piece.
func (s span) pieces(yield func(at int, piece []byte) bool) {
	for at := 0; at < s.size; {
		piece := s.pattern[(s.from+at)%len(s.pattern):]
		piece = piece[:min(len(piece), s.size-at)]
		if !yield(at, piece) {
			return
		}
		at += len(piece)
	}
}

// noisePattern has a prime length, so that data which is shifted by any power of two differs.
var noisePattern = sync.OnceValue(func() []byte {
	pattern := make([]byte, 262_147)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pattern) // It cannot fail.
	return pattern
})

// noise returns random bytes, which are the same on every rank that asks with the same labels.
func (c *check) noise(size int, labels ...int) span {
	pattern := noisePattern()
	return span{pattern, mix(mix(labels...), int(c.Seed)) % len(pattern), size}
}

// mix hashes numbers to one that is not negative.
func mix(numbers ...int) int {
	var hash uint64
	for _, n := range numbers {
		hash = (hash + uint64(n) + 1) * 0x9e3779b97f4a7c15
		hash ^= hash >> 29
	}
	return int(hash >> 33)
}

// repeated returns a function that gives spans of one byte.
func repeated(value byte) func(size int) span {
	pattern := bytes.Repeat([]byte{value}, 16<<10)
	return func(size int) span { return span{pattern, 0, size} }
}

// Each kind of filling has its own byte, so that a wrong value says where it came from.
const guardByte, staleByte, scribbleByte = 0xa5, 0x4d, 0xee

var (
	// guards lie around every buffer.
	guards = repeated(guardByte)
	// stale is what room for a result holds before a call.
	stale = repeated(staleByte)
	// scribble is what a buffer holds once its call has returned.
	scribble = repeated(scribbleByte)
)

// guardLength is the number of guard bytes on each side of a buffer, which is more than the widest vector store has.
const guardLength = 128

const lineBytes = 64

// buffer is memory that is lent to one call, with what it has to hold afterwards.
type buffer struct {
	name string
	// data lies within backing, whose other bytes are guards. Its capacity reaches into them, so that an append shows too.
	data, backing []byte
	dtype         tensor.DType
	want          []span
	// rule is broken if data is not want. With ruleSource, that also goes for a call that has failed.
	rule string
	// onDevice is what a call is given in place of backing, which then mirrors it. It is zero for a buffer on the host.
	onDevice tensor.Buffer
}

// newBuffer returns a buffer that holds content. variant chooses its address: half of all buffers start a cache line, and
// the others are aligned only as dtype demands.
func newBuffer(name string, dtype tensor.DType, variant int, content ...span) *buffer {
	size := totalSize(content)
	backing := make([]byte, size+2*guardLength+2*lineBytes)
	start := guardLength + int(-uintptr(unsafe.Pointer(&backing[0]))%lineBytes)
	if variant%2 == 1 {
		start += variant % lineBytes * dtype.Size() % lineBytes
	}
	b := &buffer{name: name, data: backing[start : start+size], backing: backing, dtype: dtype, want: content, rule: ruleSource}
	before, after := b.surroundings()
	fill(before, guards(len(before)))
	fill(after, guards(len(after)))
	fill(b.data, content...)
	return b
}

// newDestination returns a buffer that a call is to fill with want.
func newDestination(name string, dtype tensor.DType, variant int, rule string, want ...span) *buffer {
	b := newBuffer(name, dtype, variant, stale(totalSize(want)))
	b.want, b.rule = want, rule
	return b
}

// tensor returns what a call is given.
func (b *buffer) tensor() tensor.Buffer {
	if b.onDevice.OnDevice() {
		return b.deviceView()
	}
	return b.hostTensor()
}

func (b *buffer) hostTensor() tensor.Buffer { return tensor.BufferOfBytes(b.dtype, b.data) }

func (b *buffer) surroundings() (before, after []byte) {
	start := cap(b.backing) - cap(b.data)
	return b.backing[:start], b.backing[start+len(b.data):]
}

func totalSize(spans []span) (size int) {
	for _, s := range spans {
		size += s.size
	}
	return size
}

func fill(data []byte, content ...span) {
	for _, s := range content {
		for at, piece := range s.pieces {
			copy(data[at:], piece)
		}
		data = data[s.size:]
	}
}

// difference says where data first differs from want, or returns "".
func difference(data []byte, dtype tensor.DType, want ...span) string {
	offset := 0
	for _, s := range want {
		for at, piece := range s.pieces {
			got := data[offset+at:][:len(piece)]
			if bytes.Equal(piece, got) {
				continue
			}
			i := firstDifference(piece, got) / dtype.Size() * dtype.Size()
			if dtype == tensor.U8 {
				end := min(i+8, len(piece))
				return fmt.Sprintf("from byte %d of %d on, want %x, got %x", offset+at+i, len(data), piece[i:end], got[i:end])
			}
			return fmt.Sprintf("at element %d of %d, want %s, got %s",
				(offset+at+i)/dtype.Size(), len(data)/dtype.Size(), describeElement(dtype, piece[i:]), describeElement(dtype, got[i:]))
		}
		offset += s.size
	}
	return ""
}

func firstDifference(a, b []byte) int {
	i := 0
	for i < min(len(a), len(b)) && a[i] == b[i] {
		i++
	}
	return i
}

// requireBytes checks memory that has no guards.
func (c *check) requireBytes(data []byte, dtype tensor.DType, want span, rule string) {
	wrong := difference(data, dtype, want)
	c.require(wrong == "", rule, "%s", wrong)
}

// requireContent checks a buffer as soon as its call has returned.
func (c *check) requireContent(b *buffer, succeeded bool) {
	if succeeded || b.rule == ruleSource {
		if wrong := difference(b.data, b.dtype, b.want...); wrong != "" {
			c.require(false, b.rule, "in %s, %s%s", b.name, wrong, originOfFilling(b.data))
		}
	}
	c.requireGuards(b)
}

// originOfFilling explains the kit's own bytes, if a wrong result has them.
func originOfFilling(data []byte) string {
	holds := func(value byte) bool { return bytes.Contains(data, bytes.Repeat([]byte{value}, min(len(data), 8))) }
	switch {
	case holds(scribbleByte):
		return fmt.Sprintf(". A rank writes bytes of %#x over its buffers when its call has returned, so one was read too late", scribbleByte)
	case holds(staleByte):
		return fmt.Sprintf(". Bytes of %#x are what it held before the call", staleByte)
	}
	return ""
}

func (c *check) requireGuards(b *buffer) {
	before, after := b.surroundings()
	c.require(difference(before, tensor.U8, guards(len(before))) == "", ruleBounds, "it has written before the start of %s", b.name)
	c.require(difference(after, tensor.U8, guards(len(after))) == "", ruleBounds, "it has written past the end of %s", b.name)
}

// retire scribbles on the buffers of a call that has returned, so that a back end that still reads them sends nonsense.
// The next retire looks whether it has written to them.
func (c *check) retire(buffers []*buffer) {
	for _, b := range buffers {
		fill(b.data, scribble(len(b.data)))
		c.store(b)
	}
	c.requireRetiredUntouched()
	c.retired = buffers
}

func (c *check) requireRetiredUntouched() {
	for _, b := range c.retired {
		c.fetch(b)
		if wrong := difference(b.data, tensor.U8, scribble(len(b.data))); wrong != "" {
			c.require(false, ruleLate, "%s of a call that has returned has changed: %s", b.name, wrong)
		}
		c.requireGuards(b)
		staging.Release(b.onDevice)
	}
	c.retired = nil
}
