package tcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/recording"
)

func init() { backend.Register("tcp", backend.Driver{Open: Open}) }

// A pair has two connections in the first group, and at most the one for data in a split.
const (
	dataChannel = iota
	controlChannel
	channels
)

// Open is the back end's factory. Each rank listens at job.Host on a free port, and connects to the ranks below it.
// It listens until it has closed the group and all its splits. The ranks use the shortest of their PeerTimeouts.
func Open(ctx context.Context, job backend.Job) (backend.Backend, error) {
	if err := recording.Forbid(ctx, "tcp.Open"); err != nil {
		return nil, err
	}
	job.PeerTimeout = cmp.Or(job.PeerTimeout, backend.DefaultPeerTimeout)
	if err := needSecret(job.Network, job.Host); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(cmp.Or(job.Host, "127.0.0.1"), "0"))
	if err != nil {
		return nil, err
	}
	f, err := newFamily(ctx, job, listener)
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	job.PeerTimeout = f.peerTimeout
	conns, err := f.connectAll(ctx, job)
	if err != nil {
		f.close()
		closeAll(slices.Concat(conns[:]...))
		return nil, err
	}

	e := newEnd(f, firstGroupID, job, f.addresses)
	for rank, p := range e.others {
		p.link.endHandshake(conns[dataChannel][rank])
	}
	e.monitor.Start(conns[controlChannel], job.PeerTimeout, e.changed)
	f.addFirst(e)
	return e, nil
}

// newFamily trades addresses and time-outs with the other ranks, and starts to accept their connections. If it succeeds, it has taken
// over listener.
func newFamily(ctx context.Context, job backend.Job, listener net.Listener) (*family, error) {
	// The random words make the credentials of this family differ from those of any other in the job.
	cards, err := job.Swap(ctx, fmt.Appendf(nil, "%s %d %s", listener.Addr(), job.PeerTimeout, rand.Text()))
	if err != nil {
		return nil, err
	}
	c, err := newCredentials(job.Network, job.Size, cards[0])
	if err != nil {
		return nil, err
	}
	f := &family{credentials: c, peerTimeout: job.PeerTimeout, groups: map[uint64]*end{}}
	for rank, card := range cards {
		var address string
		var timeout time.Duration
		if _, err := fmt.Sscanf(string(card), "%s %d", &address, &timeout); err != nil {
			return nil, fmt.Errorf("rank %d may have another version of varflow, since its start-up data is malformed: %w", rank, err)
		}
		f.addresses = append(f.addresses, address)
		f.peerTimeout = min(f.peerTimeout, timeout)
	}
	var ids []connID
	for higher := job.Rank + 1; higher < job.Size; higher++ {
		for channel := range channels {
			ids = append(ids, connID{firstGroupID, uint32(higher), uint32(channel)})
		}
	}
	f.startup = expect(ids)
	f.acceptor = startAcceptor(listener, c, job.Size, f.claim)
	return f, nil
}

// connectAll makes the connections of the first group. After a failure it returns those that it has made.
func (f *family) connectAll(ctx context.Context, job backend.Job) (conns [channels][]net.Conn, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, job.PeerTimeout, fmt.Errorf("no connection in %v", job.PeerTimeout))
	defer cancel()
	for channel := range conns {
		conns[channel] = make([]net.Conn, job.Size)
	}
	for lower, address := range f.addresses[:job.Rank] {
		for channel := range conns {
			conns[channel][lower], err = f.credentials.dial(ctx, address, connID{firstGroupID, uint32(job.Rank), uint32(channel)})
			if err != nil {
				return conns, backend.Lost(lower, err)
			}
		}
	}
	for range channels * (job.Size - 1 - job.Rank) {
		select {
		case a := <-f.startup.accepted:
			conns[a.id.Channel][a.id.Rank] = a.conn
		case <-ctx.Done():
			return conns, fmt.Errorf("%w; %s", context.Cause(ctx), absent(conns[controlChannel], job.Rank+1))
		}
	}
	return conns, nil
}
