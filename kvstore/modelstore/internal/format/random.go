package format

import (
	"context"
	"sync"

	"github.com/zeebo/xxh3"
)

const (
	// pageBytes is the least that a RandomReader reads of a block that it has checked before.
	pageBytes = 4 << 10
	// maxKnownBlocks bounds the hashes of pages to 4 MiB, which stand for 2 GiB of data.
	maxKnownBlocks = 8192
)

// RandomReader serves requests one at a time, where a [Plan] needs them all beforehand. It is safe for concurrent use.
//
// A file has hashes only of whole blocks, and to read a block for each small tensor would take thousands of times too
// long. So when it has checked a block, it keeps a hash of each of its pages, and from then on reads and checks only the
// pages that are asked for. Keeping the blocks themselves would take 512 times the memory, so few would fit, and a caller
// that goes round many shards would always find that the one it needs has just been dropped.
type RandomReader struct {
	reader *Reader

	mu         sync.Mutex
	pageHashes map[blockID]*pageHashes
}

type blockID struct {
	file  *file
	block int64
}

// pageHashes has the hash of each page of a block. It does not change once it is in the map.
type pageHashes [blockBytes / pageBytes]uint64

var scratchBlocks = sync.Pool{New: func() any { return new([blockBytes]byte) }}

// NewRandomReader returns a RandomReader that works until r is closed.
func NewRandomReader(r *Reader) *RandomReader {
	return &RandomReader{reader: r, pageHashes: map[blockID]*pageHashes{}}
}

// Read fills the memory that is asked for. It checks the data too, but if it fails, it may have changed some.
func (r *RandomReader) Read(request Request) error {
	// Only a large request gives a plan work for several goroutines, and only a plan writes to a device.
	if request.Into.Len() > stripeBytes || request.Into.OnDevice() {
		plan, err := r.reader.Plan([]Request{request})
		if err != nil {
			return err
		}
		return plan.Read(context.Background())
	}
	return r.reader.eachSpan(request, r.readSpan)
}

func (r *RandomReader) readSpan(f *file, rest span) (err error) {
	if !f.hasBlockSums() {
		if err := f.readData(rest.offset, rest.into.Bytes()); err != nil {
			return err
		}
		return f.checkUnchanged()
	}
	for rest.bytes > 0 && err == nil {
		var s span
		s, rest = rest.within(blockBytes)
		if s.bytes == blockBytes {
			err = f.readBlock(s.offset/blockBytes, s.into.Bytes())
		} else {
			err = r.readInBlock(f, s)
		}
	}
	return err
}

// readInBlock reads a span that is a part of one block.
func (r *RandomReader) readInBlock(f *file, s span) (err error) {
	scratch := scratchBlocks.Get().(*[blockBytes]byte)
	defer scratchBlocks.Put(scratch)
	id, start := blockID{f, s.offset / blockBytes}, s.offset%blockBytes
	block := scratch[:f.blockLength(id.block)]
	if hashes := r.lookUp(id); hashes != nil {
		err = readPages(id, hashes, block, start, start+s.bytes)
	} else {
		err = r.readAndRemember(id, block)
	}
	if err == nil {
		copy(s.into.Bytes(), block[start:])
	}
	return err
}

// readPages reads and checks the pages that have a block's bytes from start up to end, into their places in block.
func readPages(id blockID, hashes *pageHashes, block []byte, start, end int64) error {
	first, last := start/pageBytes, (end-1)/pageBytes
	pages := block[first*pageBytes : min((last+1)*pageBytes, int64(len(block)))]
	if err := id.file.readData(id.block*blockBytes+first*pageBytes, pages); err != nil {
		return err
	}
	for page := first; page <= last; page++ {
		if hashOfPage(block, page) != hashes[page] {
			return id.file.errCorruptBlock(id.block)
		}
	}
	return nil
}

func hashOfPage(block []byte, page int64) uint64 {
	rest := block[page*pageBytes:]
	return xxh3.Hash(rest[:min(len(rest), pageBytes)])
}

func (r *RandomReader) lookUp(id blockID) *pageHashes {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pageHashes[id]
}

// readAndRemember reads and checks a whole block, and keeps the hashes of its pages.
func (r *RandomReader) readAndRemember(id blockID, block []byte) error {
	if err := id.file.readBlock(id.block, block); err != nil {
		return err
	}
	hashes := new(pageHashes)
	for page := int64(0); page*pageBytes < int64(len(block)); page++ {
		hashes[page] = hashOfPage(block, page)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pageHashes) == maxKnownBlocks {
		// Few of them are still in use, and each of those costs only one more reading of its block.
		clear(r.pageHashes)
	}
	r.pageHashes[id] = hashes
	return nil
}
