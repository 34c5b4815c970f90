package collective

import (
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/progress"
	"github.com/varflow/varflow/tensor"
)

// workspace is the memory of the collective under way. A group keeps it, so that a call allocates nothing.
type workspace struct {
	headers      []byte
	room         []byte
	sends, recvs []backend.Message
	operands     [][]byte
	progress     *progress.Meter // of the call's context, or nil
}

func newWorkspace(ranks int) workspace { return workspace{headers: aligned(ranks * headerBytes)} }

func aligned(size int) []byte { return tensor.NewBuffer(tensor.U8, size).Bytes() }

// scratch returns aligned memory that is valid until the next call of scratch.
func (g *Group) scratch(size int) []byte {
	if len(g.room) < size {
		g.room = aligned(max(size, min(2*len(g.room), scratchBytes)))
	}
	return g.room[:size]
}
