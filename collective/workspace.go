package collective

import (
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/progress"
	"github.com/varflow/varflow/tensor"
)

// workspace is the state of the collective under way. A group keeps it, so that a call allocates nothing.
type workspace struct {
	// short and transposer are the back end, if it is such.
	short          shortExchanger
	transposer     transposer
	allShareMemory bool // every rank has set sharesMemory in a header
	// onHost is the back end, unless its native collectives refuse host memory.
	onHost      backend.Backend
	anyOnDevice bool // some rank has device buffers in the call that has been agreed on

	headers    []byte // a block for each rank, which holds its header and payload
	blockBytes int
	direct     bool
	// The messages with which a direct group fills headers.
	headerSends, headerRecvs []backend.Message

	scratchMemory        []byte
	sends, recvs         []backend.Message
	dstPieces, srcPieces [][]byte
	operands             [][]byte
	dstCounts, srcCounts []int
	dstParts, srcParts   parts
	progress             *progress.Meter // of the call's context, or nil
}

func newWorkspace(b backend.Backend) workspace {
	w := workspace{headers: aligned(b.Size() * baseBlockBytes), blockBytes: baseBlockBytes}
	w.dstCounts, w.srcCounts = make([]int, b.Size()), make([]int, b.Size())
	w.operands = make([][]byte, b.Size())
	w.short, _ = b.(shortExchanger)
	w.transposer, _ = b.(transposer)
	if taker, ok := b.(backend.MemoryTaker); !ok || taker.TakesMemoryOf(nil) {
		w.onHost = b
	}
	return w
}

func aligned(size int) []byte { return tensor.NewBuffer(tensor.U8, size).Bytes() }

// scratch returns aligned memory that is valid until the next call of scratch.
func (w *workspace) scratch(size int) []byte {
	if len(w.scratchMemory) < size {
		w.scratchMemory = aligned(max(size, min(2*len(w.scratchMemory), scratchBytes)))
	}
	return w.scratchMemory[:size]
}
