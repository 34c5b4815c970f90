package kvstore

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/runq"
	"github.com/varflow/varflow/internal/wire"
)

// link is the connection to one other rank, in both roles. One goroutine writes its messages, the most urgent first, and
// one reads them, straight into the memory that awaits them.
type link struct {
	frames *agree.Link
	group  *collective.Group
	peer   int
	serve  func(*exchange) // starts to handle a request
	finish func(cause error)

	outbox  runq.Heap[outgoing]
	written chan struct{} // closed when the writer has exited

	mu      sync.Mutex
	lastID  int
	calls   map[int]*call // this rank's requests
	fetches map[int]*call // the peer's requests whose data has been asked for
	failure error
	leaving bool // the writer exits when the outbox is empty
	bye     bool // the peer has left in order
}

// outgoing is a message that waits for the writer.
type outgoing struct {
	message
	data []byte
	sent *sync.WaitGroup // if not nil, counts the message from when it is queued until nothing reads data any more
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
		frames: agree.NewLink(g, peer), group: g, peer: peer, written: make(chan struct{}),
		calls: map[int]*call{}, fetches: map[int]*call{},
	}
}

// post queues a message, unless the link has failed.
func (l *link) post(f *outgoing) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.postLocked(f)
}

func (l *link) postLocked(f *outgoing) error {
	if l.failure != nil {
		return l.failure
	}
	if f.sent != nil {
		f.sent.Add(1)
	}
	f.carries = f.carries || len(f.data) > 0
	l.outbox.Push(f, int64(f.priority))
	l.frames.Wake()
	return nil
}

func (l *link) request(m message, c *call) {
	l.mu.Lock()
	l.lastID++
	m.id, m.size = l.lastID, len(c.data)
	f := &outgoing{message: m}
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

// leave sends a last message after all others.
func (l *link) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.postLocked(&outgoing{message: message{kind: kindBye, priority: math.MinInt}}) // a peer that is gone needs none
	l.leaving = true
	l.frames.Wake()
}

// write sends all the messages that wait together, up to the first that carries data.
//
// No more data may follow in that frame. The peer could reply before it had read the rest, and this rank's reader would then
// wait on call.sent for the whole frame to go. With both ranks' readers waiting so, neither frame ever would.
func (l *link) write() {
	defer close(l.written)
	var carrier *outgoing // whose data is being sent
	release := func() {
		if carrier != nil {
			carrier.release()
			carrier = nil
		}
	}
	defer release() // if the back end ends this goroutine
	var encoded []byte
	l.frames.Write(func(out *agree.Frame) (last bool) {
		l.mu.Lock()
		last = l.failure != nil || l.leaving
		l.mu.Unlock()
		for f := l.outbox.Pop(runq.Lowest); f != nil; f = l.outbox.Pop(runq.Lowest) {
			encoded = f.appendTo(encoded[:0])
			out.Head = wire.AppendBytes(out.Head, encoded)
			if f.carries {
				carrier, out.Payloads = f, append(out.Payloads, f.data)
				l.frames.Wake()
				return false
			}
			f.release()
		}
		return last
	}, func(*agree.Frame, error) { release() })
}

// release says that nothing reads the message's data any more.
func (f *outgoing) release() {
	if f.sent != nil {
		f.sent.Done()
	}
	*f = outgoing{} // the heap may go on pointing at it
}

// uncancelled is the context of a wait for a link, which ends by the closing of its group.
var uncancelled = context.Background()

// read calls ended with the cause with which the link has failed, once every wait on it has been told.
func (l *link) read(ended func(cause error)) {
	err := agree.ErrGoexit
	defer func() {
		l.fail(err)
		ended(err)
	}()
	err = l.frames.Read(func(head []byte) error {
		r := wire.NewReader(head)
		for r.More() {
			m, err := parseMessage(r.Bytes())
			if err == nil {
				err = l.receive(m)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *link) fail(err error) {
	if !backend.BlameOf(err).Lost {
		l.group.Abort(err)
	}

	l.mu.Lock()
	l.failure = err
	waits := slices.AppendSeq(slices.Collect(maps.Values(l.calls)), maps.Values(l.fetches))
	l.calls, l.fetches = nil, nil
	l.frames.Wake()
	l.mu.Unlock()
	<-l.written // it may have been reading the data of these calls
	for f := l.outbox.Pop(runq.Lowest); f != nil; f = l.outbox.Pop(runq.Lowest) {
		f.release()
	}
	for _, c := range waits {
		c.done(nil, err)
	}
}
