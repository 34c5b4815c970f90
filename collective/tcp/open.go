package tcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/listening"
	"github.com/varflow/varflow/internal/base/shortage"
	"github.com/varflow/varflow/internal/launch/meetplan"
	"github.com/varflow/varflow/internal/sched/recording"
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
	listener, addresses, err := listenForPeers(ctx, cmp.Or(job.Host, "127.0.0.1"))
	if err != nil {
		return nil, fmt.Errorf("tcp: %w", shortage.Explain(err))
	}
	f, cards, err := newFamily(ctx, job, listener, card{job.PeerTimeout, rand.Text(), addresses})
	if err != nil {
		_ = listening.Close(listener)
		return nil, err
	}
	job.PeerTimeout = f.peerTimeout
	m := &mesh{family: f, job: job, cards: cards}
	if err := m.connect(ctx); err != nil {
		f.close()
		closeAll(slices.Concat(m.conns[:]...))
		return nil, err
	}

	e := newEnd(f, firstGroupID, job, m.addresses())
	for rank, p := range e.others {
		p.link.endHandshake(m.conns[dataChannel][rank])
	}
	e.monitor.Start(m.conns[controlChannel], job.PeerTimeout, e.changed)
	f.addFirst(e)
	return e, nil
}

// listenForPeers opens a rank's listener at host, and returns the addresses for its card.
func listenForPeers(ctx context.Context, host string) (net.Listener, []string, error) {
	route := meetplan.Of(ctx).Route
	if route.Host != host {
		route = meetplan.Route{} // The user has chosen another interface than that of the meeting.
	}
	if len(route.Forwarded) > 0 {
		// The port of the meeting may be the only one that is forwarded to this rank, and is free again by now.
		if listener, err := listenAt(ctx, host, strconv.Itoa(route.Port)); err == nil {
			return listener, slices.Concat([]string{listener.Addr().String()}, route.Forwarded), nil
		}
	}
	listener, err := listenAt(ctx, host, "0")
	if err != nil {
		return nil, nil, err
	}
	addresses := []string{listener.Addr().String()}
	for _, outside := range route.OutsideHosts {
		addresses = append(addresses, net.JoinHostPort(outside, strconv.Itoa(portOf(listener.Addr()))))
	}
	return listener, addresses, nil
}

// newFamily trades cards with the other ranks, and starts to accept their connections. If it succeeds, it has taken over
// listener.
func newFamily(ctx context.Context, job backend.Job, listener net.Listener, mine card) (*family, []card, error) {
	encoded, err := job.Swap(ctx, mine.encode())
	if err != nil {
		return nil, nil, err
	}
	c, err := newCredentials(job.Network, job.Size, encoded[0])
	if err != nil {
		return nil, nil, err
	}
	f := &family{credentials: c, peerTimeout: job.PeerTimeout, groups: map[uint64]*end{}}
	cards := make([]card, job.Size)
	for rank := range cards {
		if cards[rank], err = parseCard(encoded[rank]); err != nil {
			return nil, nil, malformed(rank, err)
		}
		f.peerTimeout = min(f.peerTimeout, cards[rank].peerTimeout)
	}
	var ids []connID
	for higher := job.Rank + 1; higher < job.Size; higher++ {
		for channel := range channels {
			ids = append(ids, connID{firstGroupID, uint32(higher), uint32(channel), uint32(job.Rank)})
		}
	}
	f.startup = expect(ids)
	f.acceptor = startAcceptor(listener, c, job.Size, f.claim)
	return f, cards, nil
}

func malformed(rank int, err error) error {
	return fmt.Errorf("rank %d may have another version of varflow, since its start-up data is malformed: %w", rank, err)
}
