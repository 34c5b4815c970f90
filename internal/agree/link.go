package agree

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/tensor"
)

// Link carries frames to and from one other rank, with a goroutine of its owner in Write and another in Read.
//
// The writer asks its owner for a frame only when it is free to send one. So a lone message leaves at once, and all that
// are posted while a frame travels go together in the next.
//
// A frame's head has a checksum, since it may state how much the receiver is to allocate. Its payloads go from and to the
// owners' own memory, at the lengths that the receiver expects.
//
// A link ends when its group is closed or aborted, or its peer is lost.
type Link struct {
	// Context is that of the payloads' transfers, and must never end. It may be replaced before the link is used.
	Context context.Context

	group *collective.Group
	peer  int
	wake  chan struct{}
}

// Frame is what a link sends at one time.
type Frame struct {
	// Head holds the owner's messages. A frame with an empty head is not sent.
	Head []byte
	// Payloads follow the head, which must tell the receiver of them. They may be on a device.
	Payloads []tensor.Buffer
}

const (
	// fragmentBytes is the most that a receiver allocates on a peer's word. A longer head travels in fragments of exactly
	// this length, and ends with a shorter one.
	fragmentBytes = 1 << 20
	checksumBytes = 4
)

// ErrGoexit is for the owner of a link to report if Read or Write never returns, since the back end has ended the goroutine.
// The group has been aborted by then.
var ErrGoexit = fmt.Errorf("the back end %w", guard.ErrGoexit)

// uncancelled is the context of a link's calls.
var uncancelled = context.Background()

// NewLink returns the link to a peer. It must be the only user of Send and Recv with that peer on g.
func NewLink(g *collective.Group, peer int) *Link {
	return &Link{Context: uncancelled, group: g, peer: peer, wake: make(chan struct{}, 1)}
}

// Wake has the writer ask for a frame. It never blocks.
func (l *Link) Wake() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Write sends frames until fill says that it has given the last. fill gets an empty frame, once for any number of calls of
// Wake. sent is called when nothing reads that frame's payloads any more, with an error if they may not have gone.
//
// The end of the link is left to Read, which meets it only after the frames that the peer sent before it left.
func (l *Link) Write(fill func(*Frame) (last bool), sent func(*Frame, error)) {
	var frame Frame
	var err error
	for last := false; !last; {
		<-l.wake
		last = fill(&frame)
		if err == nil && len(frame.Head) > 0 {
			err = l.send(&frame)
		}
		sent(&frame, err)
		clear(frame.Payloads)
		frame = Frame{frame.Head[:0], frame.Payloads[:0]}
	}
}

func (l *Link) send(f *Frame) error {
	f.Head = binary.LittleEndian.AppendUint32(f.Head, wire.Checksum(f.Head))
	for from := 0; from <= len(f.Head); from += fragmentBytes {
		if err := l.sendBytes(f.Head[from:min(from+fragmentBytes, len(f.Head))]); err != nil {
			return err
		}
	}
	for _, payload := range f.Payloads {
		if err := l.group.Send(l.Context, payload, l.peer); err != nil {
			return err
		}
	}
	return nil
}

func (l *Link) sendBytes(b []byte) error {
	return l.group.Send(uncancelled, tensor.BufferOf(b), l.peer)
}

// Read gives handle the head of each frame, until that or the link fails, and returns the cause. handle must not keep the
// head, and must call ReadPayload for each payload.
func (l *Link) Read(handle func(head []byte) error) error {
	var head []byte
	place := func(_ tensor.DType, n int) (tensor.Buffer, error) {
		if n > fragmentBytes {
			return tensor.Buffer{}, l.damaged()
		}
		head = slices.Grow(head, n)[:len(head)+n]
		return tensor.BufferOf(head[len(head)-n:]), nil
	}
	for {
		head = head[:0]
		for fragments := 0; len(head) == fragments*fragmentBytes; fragments++ {
			if err := l.group.RecvFunc(uncancelled, l.peer, place); err != nil {
				return err
			}
		}
		end := len(head) - checksumBytes
		if end < 0 || wire.Checksum(head[:end]) != binary.LittleEndian.Uint32(head[end:]) {
			return l.damaged()
		}
		if err := handle(head[:end]); err != nil {
			return err
		}
	}
}

// ReadPayload fills into with the next payload of the frame being handled, which must have that dtype and length.
func (l *Link) ReadPayload(into tensor.Buffer) error {
	return l.group.Recv(l.Context, into, l.peer)
}

func (l *Link) damaged() error {
	return fmt.Errorf("a frame from rank %d is damaged: %w", l.peer, wire.ErrMalformed)
}
