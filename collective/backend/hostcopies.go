package backend

import (
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/tensor"
)

// hostCopies is the host memory that a library works on in place of its caller's, so that it can be left behind with it. It
// is as large as the largest call, and must be dropped after a failure.
type hostCopies struct{ dst, src []byte }

// of returns the same call on the copies, which overlap as its own buffers do.
func (h *hostCopies) of(call Call, rank int) Call {
	copied := call
	copied.Dst = reuse(&h.dst, call.Dst)
	switch {
	case call.Collective == AllGather:
		copied.Src = staging.Part(copied.Dst, call.DstCounts, rank)
	case staging.Same(call.Dst, call.Src):
		copied.Src = copied.Dst
	default:
		copied.Src = reuse(&h.src, call.Src)
	}
	copy(copied.Src.Bytes(), call.Src.Bytes())
	return copied
}

// reuse returns a buffer of the dtype and length of like in memory, which it replaces if that is too short.
func reuse(memory *[]byte, like tensor.Buffer) tensor.Buffer {
	size := staging.Size(like)
	if size == 0 {
		return like
	}
	if len(*memory) < size {
		*memory = tensor.NewBuffer(tensor.U8, size).Bytes() // aligned for every dtype
	}
	return tensor.BufferOfBytes(like.DType(), (*memory)[:size])
}
