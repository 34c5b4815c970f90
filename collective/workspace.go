package collective

import (
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/progress"
	"github.com/varflow/varflow/tensor"
)

// workspace is the state of the collective under way. A group keeps it, so that a call allocates nothing.
type workspace struct {
	// short and transposer are the back end, if it is such.
	short          shortExchanger
	transposer     transposer
	allShareMemory bool // every rank has said that its back end is a shortExchanger

	headers    []byte // a block for each rank, which holds its header and payload
	blockBytes int
	// The messages with which a direct group fills headers.
	headerSends, headerRecvs []backend.Message

	room                 []byte
	sends, recvs         []backend.Message
	ins, outs            [][]byte
	operands             [][]byte
	dstCounts, srcCounts []int
	dstParts, srcParts   parts
	progress             *progress.Meter // of the call's context, or nil
}

func newWorkspace(b backend.Backend) workspace {
	w := workspace{headers: aligned(b.Size() * blockBytes), blockBytes: blockBytes}
	w.dstCounts, w.srcCounts = make([]int, b.Size()), make([]int, b.Size())
	w.operands = make([][]byte, b.Size())
	w.short, _ = b.(shortExchanger)
	w.transposer, _ = b.(transposer)
	return w
}

func aligned(size int) []byte { return tensor.NewBuffer(tensor.U8, size).Bytes() }

// scratch returns aligned memory that is valid until the next call of scratch.
func (w *workspace) scratch(size int) []byte {
	if len(w.room) < size {
		w.room = aligned(max(size, min(2*len(w.room), scratchBytes)))
	}
	return w.room[:size]
}
