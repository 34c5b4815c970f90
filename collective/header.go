package collective

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/tensor"
)

// header describes one rank's call. Every call starts by sending it, with the data if that is short enough.
type header struct {
	kind  kind
	dtype tensor.DType
	op    ReduceOp
	fault fault
	// sharesMemory says that the rank's back end is local or shm itself, and so a shortExchanger.
	sharesMemory bool
	location     location
	root         int
	// The lengths of the buffers in elements.
	src, dst int
}

// A header and its payload make a block, which fills one cache line unless the group is direct.
const (
	headerBytes      = 24
	basePayloadBytes = 40
	baseBlockBytes   = headerBytes + basePayloadBytes
)

// The first byte of a header holds the kind, the location and sharesMemory.
const (
	kindBits        = 0x1f
	locationBits    = 0x60
	locationShift   = 5
	sharesMemoryBit = 0x80
)

func (h *header) put(b []byte) {
	first := byte(h.kind) | byte(h.location)<<locationShift
	if h.sharesMemory {
		first |= sharesMemoryBit
	}
	b[0], b[1], b[2], b[3] = first, byte(h.dtype), byte(h.op), byte(h.fault)
	binary.LittleEndian.PutUint32(b[4:], uint32(min(max(h.root, math.MinInt32), math.MaxInt32)))
	binary.LittleEndian.PutUint64(b[8:], uint64(h.src))
	binary.LittleEndian.PutUint64(b[16:], uint64(h.dst))
}

// putSealed writes the header of a Send. Its receiver allocates by the length, and has none of its own to compare that
// with, so a checksum takes the place of dst, which a Send does not have.
func (h *header) putSealed(b []byte) {
	h.put(b)
	binary.LittleEndian.PutUint64(b[16:], seal(b))
}

func sealHolds(b []byte) bool { return binary.LittleEndian.Uint64(b[16:]) == seal(b) }

func seal(b []byte) uint64 { return uint64(wire.Checksum(b[:16])) }

func parseHeader(b []byte) header {
	return header{
		kind: kind(b[0] & kindBits), location: locationOf(b), sharesMemory: b[0]&sharesMemoryBit != 0,
		dtype: tensor.DType(b[1]), op: ReduceOp(b[2]), fault: faultOf(b),
		root: int(int32(binary.LittleEndian.Uint32(b[4:]))),
		src:  int(binary.LittleEndian.Uint64(b[8:])), dst: int(binary.LittleEndian.Uint64(b[16:])),
	}
}

func locationOf(b []byte) location { return location(b[0] & locationBits >> locationShift) }

func faultOf(b []byte) fault { return fault(b[3]) }

// payload is a struct of fixed size that fits in basePayloadBytes, so that encoding and decoding it cannot fail.
type payload interface{ splitWish | wrongCount }

func encodePayload[P payload](p P) []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, p)
	return b
}

func decodePayload[P payload](b []byte) (p P) {
	_, _ = binary.Decode(b, binary.LittleEndian, &p)
	return p
}

type kind uint8

const (
	kindBarrier kind = iota + 1
	kindAllReduce
	kindBroadcast
	kindAllGather
	kindReduceScatter
	kindAllToAll
	kindSplit
	kindDuplicate
	kindSend
)

var kindNames = map[kind]string{
	kindBarrier: "Barrier", kindAllReduce: "AllReduce", kindBroadcast: "Broadcast", kindAllGather: "AllGather",
	kindReduceScatter: "ReduceScatter", kindAllToAll: "AllToAll", kindSplit: "Split", kindDuplicate: "Duplicate",
	kindSend: "Send",
}

// location says where the buffers of a rank's call are.
type location uint8

const (
	inHostMemory location = iota
	// onOtherDevice is that of buffers of which some are on a device, and which the back end does not take as they are.
	onOtherDevice
	onBackendsDevice
	// unusable is that of device buffers that are out of memory, freed, or on a device that is lost or closed.
	unusable
)

// fault is a mistake that a rank finds in its own arguments. It travels, so that the call fails on all ranks.
type fault uint8

const (
	faultDTypes fault = iota + 1
	faultLengths
	faultOp
	faultRoot
	faultCounts
	faultArithmetic
)

var faultTexts = map[fault]string{
	faultDTypes:  "dst and src differ in dtype",
	faultLengths: "dst and src differ in length",
	faultOp:      "no such reduce op",
	faultRoot:    "no such root",
	faultCounts:  "the counts are not one for each rank, adding up to the buffer's length",

	faultArithmetic: "the dtype has no arithmetic",
}

// describe makes h the header of a call with two buffers. Headers go by pointer, since to copy one that has just been written
// field by field stalls the processor.
func (h *header) describe(k kind, dst, src tensor.Buffer, op ReduceOp) {
	h.kind, h.op, h.src, h.dst = k, op, src.Len(), dst.Len()
	h.dtype = cmp.Or(src.DType(), dst.DType()) // an empty part may be given as the zero Buffer
	switch {
	case dst.DType() != h.dtype && dst.DType() != 0:
		h.fault = faultDTypes
	case op > Product:
		h.fault = faultOp
	case k == kindAllReduce && h.src != h.dst:
		h.fault = faultLengths
	case (k == kindAllReduce || k == kindReduceScatter) && h.dtype != 0 && !h.dtype.HasArithmetic():
		h.fault = faultArithmetic
	}
}

// common returns h without the fields in which ranks may differ.
func (h header) common() header {
	h.sharesMemory, h.location = false, inHostMemory
	switch h.kind {
	case kindAllGather:
		h.src = 0
	case kindReduceScatter:
		h.dst = 0
	case kindAllToAll:
		h.src, h.dst = 0, 0
	}
	return h
}

func (h header) String() string {
	name := cmp.Or(kindNames[h.kind], "an unknown call")
	switch h.kind {
	case kindAllReduce:
		return fmt.Sprintf("%s (%v) of %d %v", name, h.op, h.src, h.dtype)
	case kindBroadcast:
		return fmt.Sprintf("%s of %d %v from root %d", name, h.src, h.dtype, h.root)
	case kindReduceScatter:
		return fmt.Sprintf("%s (%v) of %d %v into %d", name, h.op, h.src, h.dtype, h.dst)
	case kindAllGather, kindAllToAll:
		return fmt.Sprintf("%s of %d %v into %d", name, h.src, h.dtype, h.dst)
	}
	return name
}
