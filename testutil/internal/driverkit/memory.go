package driverkit

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/varflow/varflow/device"
)

var blockSizes = []int{1, 1, 3, 8, 255, 512, 512, 4097, 1<<16 + 1}

func info(r *run) {
	first := r.accelerator.Info()
	r.require(first.Model != "" && first.MemoryBytes >= 0, "Info is %+v: want a Model, and Bytes of 0 or more", first)
	r.alloc(1 << 20)
	later := r.accelerator.Info()
	r.require(later == first, "Info was %+v, and is now %+v", first, later)
}

// separateBlocks fills all blocks before it reads any, which shows two that share memory.
func separateBlocks(r *run) {
	s := r.stream()
	var blocks []block
	for i, size := range blockSizes {
		blocks = append(blocks, r.block(size))
		r.write(s, blocks[i], pattern(i, size))
	}
	for i, b := range blocks {
		r.holds(s, fmt.Sprintf("block %d, after the others were written", i), b, pattern(i, len(b.host)))
	}
	if !r.accelerator.Info().HandlesArePointers {
		return
	}
	// A runtime may wrap a pointer into the middle of a block.
	last, size := len(blocks)-1, blockSizes[len(blocks)-1]
	inner := block{device.Address{Handle: blocks[last].at.Handle + 5, Offset: 2}, blocks[last].host[7:]}
	r.holds(s, "a handle inside a block, which Info.HandlesArePointers allows", inner, pattern(last, size)[7:])
}

func pageLockedBlocks(r *run) {
	var blocks [][]byte
	for i, size := range blockSizes {
		memory := r.pageLocked(pattern(i, size))
		address := uintptr(unsafe.Pointer(&memory[0]))
		r.require(address%8 == 0, "AllocPageLocked(%d) has returned %#x, which is not aligned to 8 bytes", size, address)
		blocks = append(blocks, memory)
	}
	for i, memory := range blocks {
		r.same(fmt.Sprintf("page-locked block %d, after the others were written", i), memory, pattern(i, len(memory)))
	}
}

// tooManyBytes is 2 PiB. A smaller size might be granted, and then exhaust the machine.
const tooManyBytes = math.MaxInt >> 12

func runningOut(r *run) {
	s, kept := r.stream(), r.block(100)
	r.write(s, kept, pattern(1, 100))
	for _, size := range []int{tooManyBytes, tooManyBytes + 513, math.MaxInt} {
		_, err := r.accelerator.Alloc(size)
		r.ranOut(fmt.Sprintf("Alloc(%d)", size), err)
		_, err = r.accelerator.AllocPageLocked(size)
		r.ranOut(fmt.Sprintf("AllocPageLocked(%d)", size), err)
	}
	r.holds(s, "a block, after memory has run out", kept, pattern(1, 100))
	r.works(s, "a new block, after memory has run out", r.block(100), 2)
}

func (r *run) ranOut(what string, err error) {
	r.require(errors.Is(err, device.ErrOutOfMemory) && !errors.Is(err, device.ErrLost),
		"%s has given %v: want an error that wraps device.ErrOutOfMemory, and not device.ErrLost", what, err)
}

// freedMemory takes twice the device's memory, a small part at a time.
func freedMemory(r *run) {
	const parts = 32
	size := max(int(r.accelerator.Info().MemoryBytes/parts), 1)
	for i := range 2 * parts {
		handle, err := r.accelerator.Alloc(size)
		r.must(fmt.Sprintf("Alloc(%d), after %d such blocks were freed", size, i), err)
		r.accelerator.Free(handle)
	}
}
