package format

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

const (
	// stripeBytes is how much of a file one goroutine reads in a row. It is long enough for the system to read ahead.
	stripeBytes = 32 * blockBytes
	// maxReaders bounds the goroutines of one plan. So many fill the bandwidth of the memory.
	maxReaders = 16
	// maxDeviceReaders takes its place if a device is written to, since each reader then holds page-locked memory.
	maxDeviceReaders = 4
)

// Request asks for some bytes of a tensor, which must have them.
type Request struct {
	Name string
	// Offset counts from the start of the whole tensor.
	Offset int
	// Into is of dtype U8, and on the host or on a device.
	Into tensor.Buffer
}

// Plan is the reading of some bytes of a checkpoint, in whole blocks, on several goroutines.
type Plan struct {
	files    []*file
	stripes  []stripe
	toDevice bool // as some stripe says
}

// stripe is the spans that lie in one stripe of a file, in order.
type stripe struct {
	file     *file
	spans    []span
	toDevice bool // the memory of some span is on a device
}

// span is some bytes of a file's data. Those that are only to be checked have no into.
type span struct {
	offset, bytes int64
	into          tensor.Buffer
}

// cut returns the first n bytes of s, and the rest.
func (s span) cut(n int64) (first, rest span) {
	first, rest = span{offset: s.offset, bytes: n}, span{offset: s.offset + n, bytes: s.bytes - n}
	if s.into.Len() > 0 {
		first.into, rest.into = s.into.Slice(0, int(n)), s.into.Slice(int(n), int(s.bytes))
	}
	return first, rest
}

// within cuts s where it first crosses a multiple of size, if it does.
func (s span) within(size int64) (first, rest span) { return s.cut(min(s.bytes, size-s.offset%size)) }

// eachSpan calls do for each span that a request has in a file, in order. It opens the shards that have any.
func (r *Reader) eachSpan(w Request, do func(*file, span) error) error {
	if e, ok := r.mainEntries()[w.Name]; ok {
		return do(r.main.file, span{offset: e.Offset + int64(w.Offset), bytes: int64(w.Into.Len()), into: w.Into})
	}
	for _, p := range r.elsewhere[w.Name].parts {
		start, end := max(p.start, w.Offset), min(p.end, w.Offset+w.Into.Len())
		if start >= end {
			continue
		}
		f, err := p.member.opened()
		if err != nil {
			return err
		}
		into := w.Into.Slice(start-w.Offset, end-w.Offset)
		if err := do(f, span{offset: f.entries[w.Name].Offset + int64(start-p.start), bytes: int64(into.Len()), into: into}); err != nil {
			return err
		}
	}
	return nil
}

// Plan plans to read what is wanted, and opens the shards that have any of it.
func (r *Reader) Plan(requests []Request) (*Plan, error) {
	var files []*file
	spans := map[*file][]span{}
	note := func(f *file, s span) error {
		if spans[f] == nil {
			files = append(files, f)
		}
		spans[f] = append(spans[f], s)
		return nil
	}
	for _, w := range requests {
		if err := r.eachSpan(w, note); err != nil {
			return nil, err
		}
	}
	// The order of the requests is often that of a map, and should not decide which of two damaged files an error names.
	slices.SortFunc(files, func(a, b *file) int { return cmp.Compare(a.path, b.path) })
	plan := new(Plan)
	for _, f := range files {
		plan.add(f, spans[f])
	}
	return plan, nil
}

// Verify reads and checks one of so many shares of the files, so that ranks can divide the work. They divide the blocks of
// the main file, which all have open, and take the other files in turn. So as many ranks as saved a checkpoint mostly each
// check the shard that they go on to read. Share 0 has all files of format 1, whose checksum cannot be divided.
func (r *Reader) Verify(ctx context.Context, share, shares int) error {
	if share == 0 {
		if err := r.VerifyFormat1(); err != nil {
			return err
		}
	}
	plan, others := new(Plan), r.members
	if r.main != nil {
		others = r.members[1:]
		plan.addShare(r.main.file, share, shares)
	}
	for i := share; i < len(others); i += shares {
		f, err := others[i].opened()
		if err != nil {
			return err
		}
		plan.addShare(f, 0, 1)
	}
	return plan.Verify(ctx)
}

// addShare adds one of so many equal shares of a file's blocks, to be checked, if the file has checksums for that.
func (p *Plan) addShare(f *file, share, shares int) {
	if !f.hasBlockSums() {
		return
	}
	startOf := func(share int) int64 {
		return min(blockCount(f.header.DataBytes)*int64(share)/int64(shares)*blockBytes, f.header.DataBytes)
	}
	p.add(f, []span{{offset: startOf(share), bytes: startOf(share+1) - startOf(share)}})
}

func (p *Plan) add(f *file, spans []span) {
	p.files = append(p.files, f)
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.offset, b.offset) })
	current := int64(-1)
	for _, rest := range spans {
		for rest.bytes > 0 {
			var s span
			s, rest = rest.within(stripeBytes)
			if s.offset/stripeBytes != current {
				current = s.offset / stripeBytes
				p.stripes = append(p.stripes, stripe{file: f})
			}
			last := &p.stripes[len(p.stripes)-1]
			last.spans = append(last.spans, s)
			if s.into.OnDevice() {
				p.toDevice, last.toDevice = true, true
			}
		}
	}
}

// Verify reads and checks all that Read would, and changes nothing.
func (p *Plan) Verify(ctx context.Context) error { return p.run(ctx, false) }

// Read fills the memory that was asked for. It checks the blocks too, but if it fails, it has changed some.
// ctx only says where a device's work is traced.
func (p *Plan) Read(ctx context.Context) error { return p.run(context.WithoutCancel(ctx), true) }

func (p *Plan) run(ctx context.Context, deliver bool) error {
	readers, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	count := min(runtime.GOMAXPROCS(0), maxReaders, len(p.stripes))
	if deliver && p.toDevice {
		count = min(count, maxDeviceReaders)
	}
	for range count {
		readers.Go(func() error {
			scratch := make([]byte, blockBytes)
			for i := taken.Add(1) - 1; i < int64(len(p.stripes)); i = taken.Add(1) - 1 {
				if err := context.Cause(ctx); err != nil {
					return err
				}
				if err := p.stripes[i].read(ctx, scratch, deliver); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := readers.Wait()
	for _, f := range p.files {
		err = cmp.Or(err, f.checkUnchanged())
	}
	return err
}

// read reads each block that the spans touch once.
func (s stripe) read(ctx context.Context, scratch []byte, deliver bool) error {
	if deliver && s.toDevice {
		return s.readToDevice(ctx, scratch)
	}
	blocks := blockReader{file: s.file, scratch: scratch, inScratch: -1}
	for _, one := range s.spans {
		if !deliver {
			one.into = tensor.Buffer{}
		}
		if err := blocks.read(one); err != nil {
			return err
		}
	}
	return nil
}

// readToDevice reads straight into the page-locked memory that the device copies from.
func (s stripe) readToDevice(ctx context.Context, scratch []byte) error {
	blocks := blockReader{file: s.file, scratch: scratch, inScratch: -1}
	buffers := make([]tensor.Buffer, len(s.spans))
	for i, one := range s.spans {
		buffers[i] = one.into
	}
	return staging.Overwrite(ctx, buffers, func(i, offset int, piece []byte) error {
		return blocks.read(span{offset: s.spans[i].offset + int64(offset), bytes: int64(len(piece)), into: tensor.BufferOf(piece)})
	})
}

// blockReader reads spans of host memory. It keeps the last block of which only a part was wanted, for the next span.
type blockReader struct {
	file      *file
	scratch   []byte
	inScratch int64 // the number of that block, or -1
}

// read checks the blocks of a span, and fills its memory if it has any. A block that is wanted whole goes straight there.
func (r *blockReader) read(rest span) (err error) {
	for rest.bytes > 0 && err == nil {
		var piece span
		piece, rest = rest.within(blockBytes)
		block := piece.offset / blockBytes
		if piece.into.Len() == blockBytes {
			err = r.file.readBlock(block, piece.into.Bytes())
			continue
		}
		if block != r.inScratch {
			r.inScratch = block
			err = r.file.readBlock(block, r.scratch)
		}
		if err == nil {
			copy(piece.into.Bytes(), r.scratch[piece.offset%blockBytes:])
		}
	}
	return err
}
