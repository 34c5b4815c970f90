package modelstore

import (
	"context"
	"os"
	"sync"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/fanout"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// copyPool is the memory into which saves copy their tensors. Buffers are reused, because a copy into memory that has
// never been touched takes several times as long.
//
// The engine bounds their number. A save overwrites one of a few slot variables, from its copy until it has been written,
// so the save that gets the same variable next waits for that. A buffer belongs to no slot, so saves that never overlap
// need only one.
type copyPool struct {
	copies int

	mu    sync.Mutex
	slots []*vars.Var
	saves int
	idle  [][]byte
}

func newCopyPool(copies int) *copyPool { return &copyPool{copies: copies} }

// nextSlot returns the variable for the next save.
func (p *copyPool) nextSlot() *vars.Var {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.saves % p.copies
	p.saves++
	if i == len(p.slots) {
		p.slots = append(p.slots, vars.New("room for a checkpoint's copy"))
	}
	return p.slots[i]
}

// take returns a buffer of at least this size, and tells whether it is new.
func (p *copyPool) take(bytes int) (buffer []byte, isNew bool) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		buffer, p.idle[last] = p.idle[last], nil
		p.idle = p.idle[:last]
	}
	p.mu.Unlock()
	if len(buffer) >= bytes {
		return buffer, false
	}
	return make([]byte, bytes), true
}

func (p *copyPool) giveBack(buffer []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if buffer != nil && len(p.idle) < p.copies {
		p.idle = append(p.idle, buffer)
	}
}

// reserve has the system supply the pages of a buffer now.
func (p *copyPool) reserve(bytes int) {
	buffer, isNew := p.take(bytes)
	for i := 0; isNew && i < len(buffer); i += os.Getpagesize() {
		buffer[i] = 0
	}
	p.giveBack(buffer)
}

func (p *copyPool) free() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = nil
}

// copyPieceBytes is how much one worker copies at a time.
const copyPieceBytes = 1 << 20

// copyInto copies the data of the tensors into buffer, on the workers of the op that ctx belongs to, and points them there.
// Those on a device come in one batch. That could copy the host's too, but only on one worker.
func copyInto(ctx context.Context, buffer []byte, tensors []*safetensors.Tensor) error {
	var downloads staging.Batch
	type move struct{ to, from []byte }
	var pieces [][]move
	room := 0 // in the last piece
	for _, t := range tensors {
		live := t.Data
		t.Data = tensor.BufferOf(buffer[:t.Bytes()])
		if live.OnDevice() {
			downloads.Copy(t.Data, live)
			buffer = buffer[t.Bytes():]
			continue
		}
		from := live.Bytes()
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
	return downloads.Flush(ctx)
}
