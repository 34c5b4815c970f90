package collective

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
)

func (g *Group) neighbour(distance int) int { return (g.rank + g.size + distance) % g.size }

// send and recv add to the next exchange. Both ends know when a message would be empty, and leave it out.
func (g *Group) send(peer int, data []byte) {
	if len(data) > 0 {
		g.sends = append(g.sends, backend.Message{Peer: peer, Data: data})
	}
}

func (g *Group) recv(peer int, data []byte) {
	if len(data) > 0 {
		g.recvs = append(g.recvs, backend.Message{Peer: peer, Data: data})
	}
}

func (g *Group) exchange(ctx context.Context) error {
	if len(g.sends)+len(g.recvs) == 0 {
		return nil
	}
	err := g.backend.Exchange(ctx, g.sends, g.recvs)
	g.progress.Advance()
	clear(g.sends)
	clear(g.recvs)
	g.sends, g.recvs = g.sends[:0], g.recvs[:0]
	return err
}

// roundBytes is the most that one exchange with all ranks moves on a lane. Up to 257 ranks it so sends at most 16 MiB in all,
// and a long call can be seen to make progress.
func (g *Group) roundBytes() int { return max(16<<20/max(g.size-1, 4), 64<<10) }

// exchangeWithAll sends out(r) to each other rank r, and fills in(r) from it.
func (g *Group) exchangeWithAll(ctx context.Context, out, in func(rank int) []byte) error {
	for round := 0; ; round++ {
		for distance := 1; distance < g.size; distance++ {
			to, from := g.neighbour(distance), g.neighbour(-distance)
			g.send(to, piece(out(to), round, g.roundBytes()))
			g.recv(from, piece(in(from), round, g.roundBytes()))
		}
		if len(g.sends)+len(g.recvs) == 0 {
			return nil
		}
		if err := g.exchange(ctx); err != nil {
			return err
		}
	}
}
