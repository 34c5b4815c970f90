package specimens

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective/backend"
)

// world is what the ranks of an in-memory group share. One mutex guards all of it, and every copy is made under that
// mutex, so a call that returns can take its buffers back at once.
type world struct {
	mu      sync.Mutex
	wake    []*sync.Cond // by rank
	lanes   [][]*packet  // by from*size + to
	closed  []error      // by rank
	aborted error
}

// packet is a message that waits on a lane. A short one is a copy. Any other is the sender's own memory, which is lent
// for as long as the sender's call lasts.
type packet struct {
	data           []byte
	peer           int
	taken, revoked bool
}

// maxQueued is how many messages a lane buffers. Later sends wait until they are received.
const maxQueued = 1024

// memory is one rank's end of a world.
type memory struct {
	*world
	job        backend.Job
	eagerBytes int                      // the longest message that is buffered
	buffer     func(data []byte) []byte // makes the copy of such a message
}

// opening holds the worlds whose ranks are looking them up, by name.
var opening sync.Map

func openMemory(ctx context.Context, job backend.Job) (backend.Backend, error) {
	var name string
	if job.Rank == 0 {
		w := &world{lanes: make([][]*packet, job.Size*job.Size), closed: make([]error, job.Size)}
		for range job.Size {
			w.wake = append(w.wake, sync.NewCond(&w.mu))
		}
		name = rand.Text()
		opening.Store(name, w)
		defer opening.Delete(name)
	}
	names, err := job.Swap(ctx, []byte(name))
	if err != nil {
		return nil, err
	}
	found, ok := opening.Load(string(names[0]))
	// The second swap makes rank 0 keep the entry until all have looked.
	if _, err := job.Swap(ctx, nil); err != nil {
		return nil, err
	}
	if !ok {
		return nil, errors.New("specimens: rank 0 has failed, or is in another process")
	}
	job.Swap = nil
	return &memory{world: found.(*world), job: job, eagerBytes: 64 * kiB, buffer: bytes.Clone}, nil
}

func (m *memory) Rank() int { return m.job.Rank }

func (m *memory) Size() int { return m.job.Size }

func (m *memory) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	return backend.Reconnect(ctx, m, ranks, m.job, openMemory)
}

func (m *memory) Abort(cause error) { m.record(&m.aborted, cause) }

func (m *memory) Close(cause error) error {
	m.record(&m.closed[m.Rank()], cause)
	return nil
}

// record keeps the first cause, as it would look in another process, and wakes all ranks.
func (m *memory) record(slot *error, cause error) {
	cause = backend.DecodeError(backend.EncodeError(cause))
	m.mu.Lock()
	defer m.mu.Unlock()
	*slot = cmp.Or(*slot, cause)
	for _, wake := range m.wake {
		wake.Broadcast()
	}
}

// obstacleFunc says why m cannot deal with peer, or returns nil. It is called with the mutex held.
type obstacleFunc func(m *memory, peer int) error

func anyObstacle(m *memory, peer int) error {
	return cmp.Or(m.aborted, m.closed[m.Rank()], m.closed[peer])
}

func (m *memory) Exchange(ctx context.Context, sends, recvs messages) error {
	return m.exchange(ctx, sends, recvs, anyObstacle)
}

// watching returns an Exchange that sees only the failures that obstacle reports.
func (m *memory) watching(obstacle obstacleFunc) exchangeFunc {
	return func(ctx context.Context, sends, recvs messages) error { return m.exchange(ctx, sends, recvs, obstacle) }
}

func (m *memory) exchange(ctx context.Context, sends, recvs messages, obstacle obstacleFunc) error {
	wake := m.wake[m.Rank()]
	defer context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		wake.Broadcast()
	})()
	m.mu.Lock()
	defer m.mu.Unlock()

	failure := cmp.Or(obstacle(m, m.Rank()), context.Cause(ctx))
	for _, send := range sends {
		failure = cmp.Or(failure, obstacle(m, send.Peer))
	}
	if failure != nil {
		return failure
	}
	loans := m.postLocked(sends)
	for recvs = slices.Clone(recvs); ; wake.Wait() {
		// Messages are taken before obstacles are looked for, so what a rank sent before it closed is received.
		recvs, failure = m.takeLocked(recvs)
		loans = slices.DeleteFunc(loans, func(p *packet) bool { return p.taken })
		if len(recvs)+len(loans) == 0 {
			return failure
		}
		for _, recv := range recvs {
			failure = cmp.Or(failure, obstacle(m, recv.Peer))
		}
		for _, p := range loans {
			failure = cmp.Or(failure, obstacle(m, p.peer))
		}
		if failure = cmp.Or(failure, context.Cause(ctx)); failure != nil {
			for _, p := range loans {
				p.data, p.revoked = nil, true
			}
			return failure
		}
	}
}

func (m *memory) laneLocked(from, to int) *[]*packet { return &m.lanes[from*m.Size()+to] }

// postLocked queues the sends, and returns those that it has lent.
func (m *memory) postLocked(sends messages) (loans []*packet) {
	for _, send := range sends {
		p, lane := &packet{data: send.Data, peer: send.Peer}, m.laneLocked(m.Rank(), send.Peer)
		if len(p.data) <= m.eagerBytes && len(*lane) < maxQueued {
			p.data = m.buffer(p.data)
		} else {
			loans = append(loans, p)
		}
		*lane = append(*lane, p)
		m.wake[send.Peer].Broadcast()
	}
	return loans
}

// takeLocked fills the receives whose messages have come, and returns the others in the memory of recvs.
func (m *memory) takeLocked(recvs messages) (left messages, err error) {
	left = recvs[:0]
	for _, recv := range recvs {
		lane := m.laneLocked(recv.Peer, m.Rank())
		if len(*lane) == 0 || (*lane)[0].revoked {
			left = append(left, recv)
			continue
		}
		p := (*lane)[0]
		if len(p.data) != len(recv.Data) {
			err = fmt.Errorf("specimens: rank %d sent %d bytes, not %d", recv.Peer, len(p.data), len(recv.Data))
		}
		copy(recv.Data, p.data)
		p.data, p.taken = nil, true
		*lane = (*lane)[1:]
		m.wake[recv.Peer].Broadcast()
	}
	return left, err
}
