package driverkit

import (
	"fmt"
	"slices"
)

// span is a copy between two blocks of spanBlockBytes. The bytes around it are its guard, and must not change.
type span struct{ dst, src, size int }

const spanBlockBytes = 9001

// spans have sizes and offsets that no word, line or page divides, and touch both ends of a block.
var spans = []span{
	{0, 0, spanBlockBytes}, {0, 0, 1}, {1, 0, 1}, {0, 1, 2}, {3, 5, 7}, {8, 16, 64}, {127, 129, 255}, {4095, 1, 4097}, {2, 4097, 4096},
	{spanBlockBytes - 1, 0, 1}, {0, spanBlockBytes - 3, 3}, {spanBlockBytes - 13, spanBlockBytes - 13, 13},
}

func (c span) String() string {
	return fmt.Sprintf("%d bytes from offset %d to offset %d", c.size, c.src, c.dst)
}

// applied returns what dst is after the copy.
func (c span) applied(dst, src []byte) []byte {
	want := slices.Clone(dst)
	copy(want[c.dst:], src[c.src:c.src+c.size])
	return want
}

func uploads(r *run) {
	s, dst, src := r.stream(), r.block(spanBlockBytes), r.pageLocked(make([]byte, spanBlockBytes))
	for i, c := range spans {
		what, old, data := fmt.Sprint("an upload of ", c), pattern(2*i, spanBlockBytes), pattern(2*i+1, spanBlockBytes)
		r.write(s, dst, old)
		copy(src, data)
		r.must(what, s.Upload(shifted(dst.at, c.dst), src[c.src:c.src+c.size]))
		r.wait(s)
		r.same("the source of "+what, src, data)
		scribble(src)
		r.holds(s, what, dst, c.applied(old, data))
	}
}

func downloads(r *run) {
	s, dst, src := r.stream(), r.pageLocked(make([]byte, spanBlockBytes)), r.block(spanBlockBytes)
	for i, c := range spans {
		what, old, data := fmt.Sprint("a download of ", c), pattern(2*i, spanBlockBytes), pattern(2*i+1, spanBlockBytes)
		r.write(s, src, data)
		copy(dst, old)
		r.must(what, s.Download(dst[c.dst:c.dst+c.size], shifted(src.at, c.src)))
		r.wait(s)
		r.same(what, dst, c.applied(old, data))
		r.holds(s, "the source of "+what, src, data)
	}
}

func copiesWithin(r *run) {
	s, dst, src := r.stream(), r.block(spanBlockBytes), r.block(spanBlockBytes)
	for i, c := range spans {
		what, old, data := fmt.Sprint("a copy of ", c), pattern(2*i, spanBlockBytes), pattern(2*i+1, spanBlockBytes)
		r.write(s, dst, old)
		r.write(s, src, data)
		r.must(what, s.Copy(shifted(dst.at, c.dst), shifted(src.at, c.src), c.size))
		r.wait(s)
		r.holds(s, what, dst, c.applied(old, data))
		r.holds(s, "the source of "+what, src, data)

		if c.dst+c.size <= c.src || c.src+c.size <= c.dst {
			what += " of one block"
			r.must(what, s.Copy(shifted(src.at, c.dst), shifted(src.at, c.src), c.size))
			r.holds(s, what, src, c.applied(data, data))
		}
	}
}

// largeCopies are those that a driver may cut into pieces, and that are still under way when a wrong Wait returns.
func largeCopies(r *run) {
	const size = 4<<20 + 3
	s, t, other := r.stream(), r.trip(1, size), r.alloc(size+1)
	r.must("Upload", s.Upload(t.through, t.from))
	r.must("Copy", s.Copy(shifted(other, 1), t.through, size))
	r.must("Download", s.Download(t.to, shifted(other, 1)))
	r.arrives("a large upload, copy and download", s.Record(), t)
}
