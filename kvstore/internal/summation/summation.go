package summation

import (
	"slices"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/scratch"
	"github.com/varflow/varflow/tensor"
)

const (
	// sliceBytes is about the most of each push that is fetched at a time, and fetchBytes the most of all of them.
	sliceBytes = 2 << 20
	fetchBytes = 16 << 20
	// sliceMultiple has the codes of each slice begin with a whole word.
	sliceMultiple = 32
)

// Summation is one sum under way.
type Summation struct {
	dtype  tensor.DType
	share  layout.Share
	pushes []Push
	pool   *scratch.Pool
	plain  bool // every push has each element, uncompressed
	packed bool // the sum has only the rows that were pushed

	stage  stage
	rows   layout.Index // of a packed sum
	memory []byte       // of the sum, as it was borrowed
	sum    tensor.Buffer
	slice  layout.Span // of the sum

	fewOperands [3][]byte // saves addSlice an allocation
}

type stage uint8

const (
	fetchingNumbers stage = iota
	beginning
	adding
	complete
)

// Fetch asks for some of the body of a push.
type Fetch struct {
	Push, From int
	Into       []byte
}

// Start begins a sum in the zero Summation, and keeps pushes. If mayPack is set and all the pushes are of rows, the sum is
// of only those rows. It allocates nothing yet.
func (s *Summation) Start(dtype tensor.DType, share layout.Share, pushes []Push, mayPack bool, pool *scratch.Pool) error {
	*s = Summation{dtype: dtype, share: share, pushes: pushes, pool: pool, plain: true, packed: mayPack}
	for i := range pushes {
		p := &pushes[i]
		if err := p.checkSize(dtype, share); err != nil {
			return err
		}
		s.plain = s.plain && p.Encoding == Encoding{}
		s.packed = s.packed && p.Sparse
	}
	return nil
}

// NeedsFetches tells whether some body is not at hand.
func (s *Summation) NeedsFetches() bool {
	return slices.ContainsFunc(s.pushes, func(p Push) bool { return !p.atHand() })
}

// Room returns about the most memory that the sum takes until Release.
func (s *Summation) Room() int {
	room, bodies := 0, 0
	for i := range s.pushes {
		p := &s.pushes[i]
		bodies += p.Size
		room += 2 * p.numberBytes() // as they come, and in the list of all rows
		if !p.atHand() {
			room += s.bufferBytes(p)
		}
	}
	sum := s.share.Len() * s.dtype.Size()
	if s.packed {
		sum = scratch.Rounded(min(sum, bodies))
	}
	if wide := kernel.Wide(s.dtype); wide != s.dtype && !s.plain {
		room += scratch.Rounded(min(s.sliceLen(), sum/s.dtype.Size()) * wide.Size())
	}
	return room + sum
}

func (s *Summation) sliceLen() int {
	elements := min(sliceBytes, fetchBytes/len(s.pushes)) / s.dtype.Size()
	return max(elements/sliceMultiple, 1) * sliceMultiple
}

func (s *Summation) bufferBytes(p *Push) int {
	most := s.sliceLen() * s.dtype.Size()
	if p.Compression.Bits != 0 {
		most = p.Compression.Size(s.sliceLen())
	}
	return scratch.Rounded(min(most, p.Size))
}

// Advance adds all that it can, and returns what has to be fetched before the next call. With nothing, the sum is complete.
func (s *Summation) Advance() (fetches []Fetch, err error) {
	for len(fetches) == 0 && s.stage != complete {
		switch s.stage {
		case fetchingNumbers:
			fetches = s.fetchNumbers()
			s.stage = beginning
		case beginning:
			if err := s.begin(); err != nil {
				return nil, err
			}
			fetches = s.nextSlice()
		default:
			s.addSlice()
			fetches = s.nextSlice()
		}
	}
	return fetches, nil
}

func (s *Summation) fetchNumbers() (fetches []Fetch) {
	for i := range s.pushes {
		switch p := &s.pushes[i]; {
		case p.atHand():
			p.numbers = p.Body[:p.numberBytes()]
		case p.Rows > 0:
			p.numbers = tensor.NewBuffer(tensor.I64, p.Rows).Bytes()
			fetches = append(fetches, Fetch{i, 0, p.numbers})
		}
	}
	return fetches
}

// begin finds which elements the sum has, and takes the memory for them.
func (s *Summation) begin() error {
	for i := range s.pushes {
		if p := &s.pushes[i]; p.Sparse {
			if err := p.parseIndex(s.dtype, s.share); err != nil {
				return err
			}
		}
	}
	size := s.share.Len() * s.dtype.Size()
	borrowed := size
	if s.packed {
		s.rows = layout.Index{Share: s.share, Rows: s.pushedRows()}
		size = s.rows.Len() * s.dtype.Size()
		borrowed = scratch.Rounded(size)
	}
	s.memory = s.pool.Borrow(borrowed)
	s.sum = tensor.BufferOfBytes(s.dtype, s.memory[:size])
	return nil
}

// pushedRows returns the rows that some push has, in order.
func (s *Summation) pushedRows() []int64 {
	lists := make([][]int64, len(s.pushes))
	for i := range s.pushes {
		lists[i] = s.pushes[i].index.Rows
	}
	rows := slices.Concat(lists...)
	slices.Sort(rows)
	return slices.Compact(rows)
}

// places returns the part of the share that the present slice covers.
func (s *Summation) places() layout.Span {
	if s.packed {
		return layout.Span{From: s.rows.Place(s.slice.From), To: s.rows.Place(s.slice.To)}
	}
	return s.slice
}

// nextSlice finds the data of each push for the next slice, or the memory into which that is to be fetched.
func (s *Summation) nextSlice() (fetches []Fetch) {
	if s.slice.To == s.sum.Len() {
		s.stage = complete
		return nil
	}
	s.stage = adding
	s.slice = layout.Span{From: s.slice.To, To: min(s.slice.To+s.sliceLen(), s.sum.Len())}
	places := s.places()
	for i := range s.pushes {
		p := &s.pushes[i]
		from, to := p.offset(s.dtype, places.From), p.offset(s.dtype, places.To)
		switch {
		case p.atHand():
			p.data = p.Body[from:to]
			continue
		case from == to:
			p.data = nil
			continue
		case s.plain && len(fetches) == 0: // One of the pushes can be added in place.
			p.data = s.slice.Of(s.sum).Bytes()
		default:
			if p.buffer == nil {
				p.buffer = s.pool.Borrow(s.bufferBytes(p))
			}
			p.data = p.buffer[:to-from]
		}
		fetches = append(fetches, Fetch{i, from, p.data})
	}
	return fetches
}

func (s *Summation) addSlice() {
	if s.plain {
		operands := append(s.fewOperands[:0], s.slice.Of(s.sum).Bytes())
		for i := range s.pushes {
			operands = append(operands, s.pushes[i].data)
		}
		kernel.Reduce(s.dtype, kernel.Sum, operands[:1], operands[1:])
		return
	}

	// Half floats are added in float32 and rounded once, as kernel.Reduce does.
	running := s.slice.Of(s.sum)
	if wide := kernel.Wide(s.dtype); wide != s.dtype {
		memory := s.pool.Borrow(scratch.Rounded(s.slice.Len() * wide.Size()))
		defer s.pool.GiveBack(memory)
		running = tensor.BufferOfBytes(wide, memory[:s.slice.Len()*wide.Size()])
		defer kernel.Convert(s.slice.Of(s.sum), running, 1)
	}
	clear(running.Bytes())
	for i := range s.pushes {
		switch p := &s.pushes[i]; {
		case p.Sparse:
			s.addRows(running, p)
		case p.Compression.Bits != 0:
			p.Compression.AddTo(tensor.Elements[float32](running), p.data)
		default:
			kernel.Accumulate(running, tensor.BufferOfBytes(s.dtype, p.data))
		}
	}
}

func (s *Summation) addRows(running tensor.Buffer, p *Push) {
	values, used := tensor.BufferOfBytes(s.dtype, p.data), 0
	for run := range p.index.Runs(s.places()) {
		at := run.From
		if s.packed {
			at = s.rows.Before(run.From)
		}
		at -= s.slice.From
		kernel.Accumulate(running.Slice(at, at+run.Len()), values.Slice(used, used+run.Len()))
		used += run.Len()
	}
}

// Sum returns the complete sum, which may be used until Release.
func (s *Summation) Sum() tensor.Buffer { return s.sum }

// Packed returns the rows of a complete sum, and tells whether it has only those.
func (s *Summation) Packed() (rows layout.Index, packed bool) { return s.rows, s.packed }

// Swap lets the caller keep a sum that is not packed, for other memory of that size.
func (s *Summation) Swap(other tensor.Buffer) { s.memory = other.Bytes() }

// Release gives the memory back. No fetch may be under way.
func (s *Summation) Release() {
	s.pool.GiveBack(s.memory)
	for i := range s.pushes {
		s.pool.GiveBack(s.pushes[i].buffer)
	}
	s.memory, s.sum, s.pushes = nil, tensor.Buffer{}, nil
}
