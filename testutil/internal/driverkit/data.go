package driverkit

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"

	"github.com/varflow/varflow/device"
)

// pattern returns bytes that differ for each seed, and in which no shift goes unseen.
func pattern(seed, size int) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], uint64(seed))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data) // It never fails.
	return data
}

// scribble changes every byte. It follows a wait at once, to show a copy that is still reading.
func scribble(data []byte) {
	for i := range data {
		data[i] ^= 0xff
	}
}

// same requires that got is want, which has its length.
func (r *run) same(what string, got, want []byte) {
	if bytes.Equal(got, want) {
		return
	}
	for i := range want {
		r.require(got[i] == want[i], "%s: byte %d of %d is %#02x: want %#02x", what, i, len(want), got[i], want[i])
	}
}

// stream returns one that closes with the case, as the next two do memory.
func (r *run) stream() device.Stream {
	s, err := r.accelerator.NewStream()
	r.must("NewStream", err)
	r.require(s != nil, "NewStream has returned nil")
	r.atEnd(func() { r.closed("a stream", s.Close()) })
	return s
}

func (r *run) alloc(size int) device.Address {
	handle, err := r.accelerator.Alloc(size)
	r.must("Alloc", err)
	r.require(handle != 0, "Alloc(%d) has returned the handle 0", size)
	r.atEnd(func() { r.accelerator.Free(handle) })
	return device.Address{Handle: handle}
}

// pageLocked returns a copy of data.
func (r *run) pageLocked(data []byte) []byte {
	memory, err := r.accelerator.AllocPageLocked(len(data))
	r.must("AllocPageLocked", err)
	r.require(len(memory) == len(data), "AllocPageLocked(%d) has returned %d bytes", len(data), len(memory))
	r.atEnd(func() { r.accelerator.FreePageLocked(memory) })
	copy(memory, data)
	return memory
}

func shifted(at device.Address, bytes int) device.Address {
	at.Offset += bytes
	return at
}

func (r *run) wait(s device.Stream) { r.must("Wait", s.Record().Wait()) }

// block is device memory with page-locked memory of the same size, through which a case writes and reads all of it.
type block struct {
	at   device.Address
	host []byte
}

func (r *run) block(size int) block { return block{r.alloc(size), r.pageLocked(make([]byte, size))} }

func (r *run) write(s device.Stream, b block, data []byte) {
	copy(b.host, data)
	r.must("Upload", s.Upload(b.at, b.host))
	r.wait(s)
	scribble(b.host)
}

// holds requires that a block holds want.
func (r *run) holds(s device.Stream, what string, b block, want []byte) {
	copy(b.host, want)
	scribble(b.host)
	r.must("Download", s.Download(b.host, b.at))
	r.wait(s)
	r.same(what, b.host, want)
}

// works requires that data can go to a block and back.
func (r *run) works(s device.Stream, what string, b block, seed int) {
	data := pattern(seed, len(b.host))
	r.write(s, b, data)
	r.holds(s, what, b, data)
}

// trip is data on its way from the host to the device and back.
type trip struct {
	want, from, to []byte
	through        device.Address
}

func (r *run) trip(seed, size int) trip {
	data := pattern(seed, size)
	return trip{want: data, from: r.pageLocked(data), to: r.pageLocked(make([]byte, size)), through: r.alloc(size)}
}

// part returns the trip of some of the bytes.
func (t trip) part(offset, size int) trip {
	end := offset + size
	return trip{t.want[offset:end], t.from[offset:end], t.to[offset:end], shifted(t.through, offset)}
}

func (r *run) start(s device.Stream, t trip) {
	r.must("Upload", s.Upload(t.through, t.from))
	r.must("Download", s.Download(t.to, t.through))
}

// arrives waits for an event that follows a trip.
func (r *run) arrives(what string, e device.Event, t trip) {
	r.must("Wait", e.Wait())
	scribble(t.from)
	r.same(what, t.to, t.want)
}
