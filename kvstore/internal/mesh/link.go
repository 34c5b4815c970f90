package mesh

import (
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/base/runq"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/tensor"
)

// link is the connection to one other rank, both as a worker and as a server. This file has its sending side.
//
// Messages leave in the order in which they were posted, as many to a frame as have gathered. Long data follows them, one
// piece at the end of each frame, and the most urgent first.
type link struct {
	mesh    *Mesh
	peer    int
	frames  *agree.Link
	written chan struct{} // closed when the writer has exited
	heard   atomic.Int64  // frames read
	silence silence       // the watch's own

	mu      sync.Mutex
	coder   protocol.Coder
	full    [][]byte // heads that are ready to go
	head    []byte   // the one after those
	streams runq.Heap[stream]
	sending bool // a frame is on its way
	// These save the allocation of a message that is only encoded.
	request protocol.Request
	answer  protocol.Reply

	lastID  int
	calls   map[int]*Outgoing // this rank's requests
	fetches map[int]*fetch    // by the peer's request

	leaving bool // the writer exits once all has gone
	failure error
}

// headBytes is the size from which a frame takes no more messages.
const headBytes = 64 << 10

// stream is long data that waits for the writer.
type stream struct {
	id       int
	isAnswer bool   // as against a part of a body
	data     []byte // what is left of it
	sent     func() // is called when nothing reads the data any more
}

// fetch is a wait for a part of a body.
type fetch struct {
	into []byte // what is left of it
	done callback.Done
}

func newLink(m *Mesh, peer int) *link {
	return &link{
		mesh: m, peer: peer, frames: agree.NewLink(m.cfg.Group, peer), written: make(chan struct{}),
		calls: map[int]*Outgoing{}, fetches: map[int]*fetch{},
	}
}

// post sends a message. If the link has failed, nobody needs it.
func (l *link) post(m protocol.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.postLocked(m)
}

func (l *link) postLocked(m protocol.Message) {
	if l.failure != nil {
		return
	}
	if len(l.head) == 0 {
		l.frames.Wake()
	}
	l.head = l.coder.Append(l.head, m)
	if len(l.head) >= headBytes {
		l.full = append(l.full, l.head)
		l.head = make([]byte, 0, headBytes+2*protocol.InlineBytes) // After one full head, more are likely.
	}
}

func (l *link) call(c *Outgoing) {
	l.mu.Lock()
	err := l.failure
	if err == nil {
		l.lastID++
		l.calls[l.lastID] = c
		l.request = protocol.Request{ID: l.lastID, Priority: c.Priority, Ask: c.Ask, Body: protocol.DataOf(c.Body)}
		l.postLocked(&l.request)
		l.request = protocol.Request{} // It would keep the call's tensors alive.
	}
	l.mu.Unlock()
	if err != nil {
		c.Done(err)
	}
}

func (l *link) fetch(id, from int, into []byte, done callback.Done) {
	l.mu.Lock()
	err := l.failure
	if err == nil {
		l.fetches[id] = &fetch{into, done}
		l.postLocked(&protocol.Fetch{ID: id, From: from, Size: len(into)})
	}
	l.mu.Unlock()
	if err != nil {
		done(err)
	}
}

func (l *link) reply(id, priority int, answer []byte, sent func()) (later bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answer = protocol.Reply{ID: id, Answer: protocol.DataOf(answer)}
	l.postLocked(&l.answer)
	if l.failure != nil || l.answer.Answer.IsInline() {
		return false
	}
	l.streamLocked(&stream{id: id, isAnswer: true, data: answer, sent: sent}, priority)
	return true
}

func (l *link) streamLocked(s *stream, priority int) {
	l.streams.Push(s, int64(priority))
	l.frames.Wake()
}

// leave has the writer exit after what has been posted.
func (l *link) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leaving = true
	l.frames.Wake()
}

func (l *link) write() {
	defer close(l.written)
	var ending *stream // whose last piece is in the frame
	endFrame := func() {
		if ending != nil {
			ending.sent()
			ending = nil
		}
	}
	defer endFrame() // in case the back end ends this goroutine
	l.frames.Write(func(f *agree.Frame) (last bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.failure != nil {
			return true
		}
		ending = l.fillLocked(f)
		l.sending = len(f.Head) > 0
		if l.sending {
			l.frames.Wake() // There may be more, and the next call notes that this frame has gone.
		}
		return l.leaving && !l.sending
	}, func(*agree.Frame, error) { endFrame() })
}

// fillLocked makes the next frame. It returns the stream that ends in it, if one does.
func (l *link) fillLocked(f *agree.Frame) (ending *stream) {
	if len(l.full) > 0 {
		f.Head, l.full[0] = l.full[0], nil
		l.full = l.full[1:]
		return nil // A piece must not overtake its reply, which may be in a later head.
	}
	f.Head, l.head = l.head, f.Head
	s := l.streams.Peek()
	if s == nil {
		return nil
	}
	piece := protocol.Piece{ID: s.id, Size: min(len(s.data), protocol.PieceBytes)}
	if s.isAnswer {
		f.Head = l.coder.Append(f.Head, &protocol.AnswerPiece{Piece: piece})
	} else {
		f.Head = l.coder.Append(f.Head, &protocol.BodyPiece{Piece: piece})
	}
	f.Payloads, s.data = append(f.Payloads, tensor.BufferOf(s.data[:piece.Size])), s.data[piece.Size:]
	if len(s.data) > 0 {
		return nil
	}
	return l.streams.Pop(runq.Lowest)
}

// isBusy tells whether this rank waits for the peer to send or to receive something.
func (l *link) isBusy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.calls)+len(l.fetches) > 0 || l.sending
}

func (l *link) hasFailed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure != nil
}

// fail ends all that waits on the link. Only the reader calls it.
func (l *link) fail(err error) {
	l.mu.Lock()
	l.failure = err
	calls, fetches := l.calls, l.fetches
	l.calls, l.fetches, l.full, l.head = nil, nil, nil, nil
	l.frames.Wake()
	l.mu.Unlock()

	<-l.written // It may have been reading the bodies of these calls.
	for s := l.streams.Pop(runq.Lowest); s != nil; s = l.streams.Pop(runq.Lowest) {
		s.sent()
	}
	for _, f := range fetches {
		f.done(err)
	}
	for _, c := range calls {
		c.Done(err)
	}
}
