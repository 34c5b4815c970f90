package tcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/recording"
)

func init() { backend.Register("tcp", backend.Driver{Open: Open}) }

// The two connections of a pair.
const (
	dataChannel = iota
	controlChannel
	channels
)

// Open is the back end's factory. Each rank listens at job.Host on a free port, and connects to the ranks below it.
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
	defer func() { _ = listener.Close() }()

	// The random words make the credentials of this group differ from those of its siblings.
	cards, err := job.Swap(ctx, []byte(listener.Addr().String()+" "+rand.Text()))
	if err != nil {
		return nil, err
	}
	c, err := newCredentials(job.Network, job.Size, cards[0])
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, job.PeerTimeout, fmt.Errorf("no connection in %v", job.PeerTimeout))
	defer cancel()
	conns, err := connectAll(ctx, c, listener, job.Rank, cards)
	if err != nil {
		closeAll(slices.Concat(conns[:]...))
		return nil, err
	}

	e := &end{job: job, peers: make([]*peer, job.Size)}
	for rank, conn := range conns[dataChannel] {
		if conn != nil {
			e.peers[rank] = newPeer(rank, conn)
		}
	}
	e.monitor.Start(conns[controlChannel], job.PeerTimeout, e.changed)
	return e, nil
}

func connectAll(ctx context.Context, c *credentials, listener net.Listener, rank int, cards [][]byte) (conns [channels][]net.Conn, err error) {
	var seats []seat
	for channel := range conns {
		conns[channel] = make([]net.Conn, len(cards))
		for higher := rank + 1; higher < len(cards); higher++ {
			seats = append(seats, seat{uint32(higher), uint32(channel)})
		}
	}
	r := c.receive(listener, seats)
	defer r.close()

	for lower, card := range cards[:rank] {
		address, _, _ := strings.Cut(string(card), " ")
		for channel := range conns {
			if conns[channel][lower], err = c.dial(ctx, address, seat{uint32(rank), uint32(channel)}); err != nil {
				return conns, backend.Lost(lower, err)
			}
		}
	}
	for range seats {
		select {
		case a := <-r.arrivals:
			conns[a.Channel][a.Rank] = a.conn
		case <-ctx.Done():
			return conns, fmt.Errorf("%w; %s", context.Cause(ctx), absent(conns[controlChannel], rank+1))
		}
	}
	return conns, nil
}
