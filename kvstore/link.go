package kvstore

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/runq"
	"github.com/varflow/varflow/tensor"
)

// link is the connection to one other rank, in both roles. One goroutine writes its frames, the most urgent first, and
// one reads them, straight into the memory that awaits them.
type link struct {
	group  *collective.Group
	peer   int
	serve  func(*exchange) // starts to handle a request
	finish func(cause error)

	outbox  runq.Heap[frame]
	wake    chan struct{}
	written chan struct{} // closed when the writer has exited

	mu      sync.Mutex
	lastID  int
	calls   map[int]*call // this rank's requests
	fetches map[int]*call // the peer's requests whose data has been asked for
	failure error
	leaving bool // the writer exits when the outbox is empty
	bye     bool // the peer has left in order
}

type frame struct {
	message
	data []byte
	sent *sync.WaitGroup // if not nil, counts the frame from when it is queued until nothing reads data any more
}

// call is a wait for a reply, or for data.
type call struct {
	data []byte // of the request
	into []byte // receives the answer, if that has its length
	done func(answer []byte, err error)
	// sent is awaited before done. The peer may answer before the writer has returned from sending data.
	sent sync.WaitGroup
}

func newLink(g *collective.Group, peer int) *link {
	return &link{
		group: g, peer: peer, wake: make(chan struct{}, 1), written: make(chan struct{}),
		calls: map[int]*call{}, fetches: map[int]*call{},
	}
}

// post queues a frame, unless the link has failed.
func (l *link) post(f *frame) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.postLocked(f)
}

func (l *link) postLocked(f *frame) error {
	if l.failure != nil {
		return l.failure
	}
	if f.sent != nil {
		f.sent.Add(1)
	}
	f.carries = f.carries || len(f.data) > 0
	l.outbox.Push(f, int64(f.priority))
	l.signal()
	return nil
}

func (l *link) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *link) request(m message, c *call) {
	l.mu.Lock()
	l.lastID++
	m.id, m.size = l.lastID, len(c.data)
	f := &frame{message: m}
	if m.size <= inlineBytes {
		f.data, f.sent = c.data, &c.sent
	}
	err := l.postLocked(f)
	if err == nil {
		l.calls[m.id] = c
	}
	l.mu.Unlock()
	if err != nil {
		c.done(nil, err)
	}
}

// leave sends a last frame after all others.
func (l *link) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.postLocked(&frame{message: message{kind: kindBye, priority: math.MinInt}}) // a peer that is gone needs none
	l.leaving = true
	l.signal()
}

// write leaves errors to the reader, which meets them after the replies that the peer sent before it left.
func (l *link) write() {
	defer close(l.written)
	var head []byte
	var err error
	for last := false; !last; {
		<-l.wake
		l.mu.Lock()
		last = l.failure != nil || l.leaving
		l.mu.Unlock()
		for f := l.outbox.Pop(runq.Lowest); f != nil; f = l.outbox.Pop(runq.Lowest) {
			if head = f.appendTo(head[:0]); err == nil {
				err = l.group.Send(uncancelled, tensor.BufferOf(head), l.peer)
			}
			if err == nil && f.carries {
				err = l.group.Send(uncancelled, tensor.BufferOf(f.data), l.peer)
			}
			if f.sent != nil {
				f.sent.Done()
			}
			*f = frame{} // the heap may go on pointing at it
		}
	}
}

// uncancelled is the context of a transfer. A link ends by the closing of its group.
var uncancelled = context.Background()

// read returns the cause with which the link has failed, once every wait on it has been told.
func (l *link) read() error {
	var head []byte
	place := func(_ tensor.DType, n int) (tensor.Buffer, error) {
		head = slices.Grow(head[:0], n)[:n]
		return tensor.BufferOf(head), nil
	}
	var err error
	for err == nil {
		var m *message
		if err = l.group.RecvFunc(uncancelled, l.peer, place); err == nil {
			m, err = parseMessage(head)
		}
		if err == nil {
			err = l.receive(m)
		}
	}
	if !backend.BlameOf(err).Lost {
		l.group.Abort(err)
	}

	l.mu.Lock()
	l.failure = err
	waits := slices.AppendSeq(slices.Collect(maps.Values(l.calls)), maps.Values(l.fetches))
	l.calls, l.fetches = nil, nil
	l.signal()
	l.mu.Unlock()
	<-l.written // it may have been reading the data of these calls
	for f := l.outbox.Pop(runq.Lowest); f != nil; f = l.outbox.Pop(runq.Lowest) {
		if f.sent != nil {
			f.sent.Done()
		}
	}
	for _, c := range waits {
		c.done(nil, err)
	}
	return err
}
