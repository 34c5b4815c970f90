package modelstore

import (
	"context"
	"os"
	"sync"

	"github.com/varflow/varflow/internal/fanout"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
	"github.com/varflow/varflow/vars"
)

// staging is the memory into which saves copy their tensors. Buffers are reused, because a copy into memory that has
// never been touched takes several times as long.
//
// The engine bounds their number. A save overwrites one of a few slot variables, from its copy until it has been written,
// so the save that gets the same variable next waits for that. A buffer belongs to no slot, so saves that never overlap
// need only one.
type staging struct {
	copies int

	mu    sync.Mutex
	slots []*vars.Var
	saves int
	idle  [][]byte
}

func newStaging(copies int) *staging { return &staging{copies: copies} }

// nextSlot returns the variable for the next save.
func (s *staging) nextSlot() *vars.Var {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.saves % s.copies
	s.saves++
	if i == len(s.slots) {
		s.slots = append(s.slots, vars.New("room for a checkpoint's copy"))
	}
	return s.slots[i]
}

// take returns a buffer of at least this size, and tells whether it is new.
func (s *staging) take(bytes int) (buffer []byte, isNew bool) {
	s.mu.Lock()
	if last := len(s.idle) - 1; last >= 0 {
		buffer, s.idle[last] = s.idle[last], nil
		s.idle = s.idle[:last]
	}
	s.mu.Unlock()
	if len(buffer) >= bytes {
		return buffer, false
	}
	return make([]byte, bytes), true
}

func (s *staging) giveBack(buffer []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if buffer != nil && len(s.idle) < s.copies {
		s.idle = append(s.idle, buffer)
	}
}

// reserve has the system supply the pages of a buffer now.
func (s *staging) reserve(bytes int) {
	buffer, isNew := s.take(bytes)
	for i := 0; isNew && i < len(buffer); i += os.Getpagesize() {
		buffer[i] = 0
	}
	s.giveBack(buffer)
}

func (s *staging) free() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = nil
}

// copyPieceBytes is how much one worker copies at a time.
const copyPieceBytes = 1 << 20

// copyInto copies the data of the tensors into buffer, on the workers of the op that ctx belongs to, and points them there.
func copyInto(ctx context.Context, buffer []byte, tensors []*safetensors.Tensor) {
	type move struct{ to, from []byte }
	var pieces [][]move
	room := 0 // in the last piece
	for _, t := range tensors {
		from := t.Data
		t.Data = buffer[:len(from)]
		for len(from) > 0 {
			if room == 0 {
				pieces, room = append(pieces, nil), copyPieceBytes
			}
			n := min(len(from), room)
			pieces[len(pieces)-1] = append(pieces[len(pieces)-1], move{buffer[:n], from[:n]})
			buffer, from, room = buffer[n:], from[n:], room-n
		}
	}
	fanout.Do(ctx, "copy for a checkpoint", len(pieces), func(i int) {
		for _, m := range pieces[i] {
			copy(m.to, m.from)
		}
	})
}
