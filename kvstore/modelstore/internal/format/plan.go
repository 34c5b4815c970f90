package format

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

const (
	// stripeBytes is how much of a file one goroutine reads in a row. It is long enough for the system to read ahead.
	stripeBytes = 32 * blockBytes
	// maxReaders bounds the goroutines of one plan. So many fill the bandwidth of the memory.
	maxReaders = 16
)

// Request asks for some bytes of a tensor, which must have them.
type Request struct {
	Name string
	// Offset counts from the start of the whole tensor.
	Offset int
	Into   []byte
}

// Plan is the reading of some bytes of a checkpoint, in whole blocks, on several goroutines.
type Plan struct {
	files   []*file
	stripes []stripe
}

// stripe is the spans that lie in one stripe of a file, in order.
type stripe struct {
	file  *file
	spans []span
}

// span is some bytes of a file's data. Those that are only to be checked have no into.
type span struct {
	offset, bytes int64
	into          []byte
}

// cut returns the first n bytes of s, and the rest.
func (s span) cut(n int64) (first, rest span) {
	first, rest = span{offset: s.offset, bytes: n}, span{offset: s.offset + n, bytes: s.bytes - n}
	if s.into != nil {
		first.into, rest.into = s.into[:n], s.into[n:]
	}
	return first, rest
}

// within cuts s where it first crosses a multiple of size, if it does.
func (s span) within(size int64) (first, rest span) { return s.cut(min(s.bytes, size-s.offset%size)) }

// eachSpan calls do for each span that a request has in a file, in order. It opens the shards that have any.
func (r *Reader) eachSpan(w Request, do func(*file, span) error) error {
	if e, ok := r.mainEntries()[w.Name]; ok {
		return do(r.main.file, span{offset: e.Offset + int64(w.Offset), bytes: int64(len(w.Into)), into: w.Into})
	}
	for _, p := range r.elsewhere[w.Name].parts {
		start, end := max(p.start, w.Offset), min(p.end, w.Offset+len(w.Into))
		if start >= end {
			continue
		}
		f, err := p.member.opened()
		if err != nil {
			return err
		}
		into := w.Into[start-w.Offset : end-w.Offset]
		if err := do(f, span{offset: f.entries[w.Name].Offset + int64(start-p.start), bytes: int64(len(into)), into: into}); err != nil {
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
		}
	}
}

// Verify reads and checks all that Read would, and changes nothing.
func (p *Plan) Verify(ctx context.Context) error { return p.run(ctx, false) }

// Read fills the memory that was asked for. It checks the blocks too, but if it fails, it has changed some.
func (p *Plan) Read() error { return p.run(context.Background(), true) }

func (p *Plan) run(ctx context.Context, deliver bool) error {
	readers, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range min(runtime.GOMAXPROCS(0), maxReaders, len(p.stripes)) {
		readers.Go(func() error {
			scratch := make([]byte, blockBytes)
			for i := taken.Add(1) - 1; i < int64(len(p.stripes)); i = taken.Add(1) - 1 {
				if err := context.Cause(ctx); err != nil {
					return err
				}
				if err := p.stripes[i].read(scratch, deliver); err != nil {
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

// read reads each block that the spans touch once. One that is wanted whole goes straight to its place.
func (s stripe) read(scratch []byte, deliver bool) (err error) {
	inScratch := int64(-1) // the number of that block
	for _, rest := range s.spans {
		for rest.bytes > 0 && err == nil {
			var piece span
			piece, rest = rest.within(blockBytes)
			block := piece.offset / blockBytes
			if deliver && piece.bytes == blockBytes {
				err = s.file.readBlock(block, piece.into)
				continue
			}
			if block != inScratch {
				inScratch = block
				err = s.file.readBlock(block, scratch)
			}
			if deliver && err == nil {
				copy(piece.into, scratch[piece.offset%blockBytes:])
			}
		}
	}
	return err
}
