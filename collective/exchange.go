package collective

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
)

// neighbour takes a distance of less than the group's size, either way. It does not divide, which would take a tenth of a
// small call.
func (g *Group) neighbour(distance int) int {
	switch rank := g.rank + distance; {
	case rank < 0:
		return rank + g.size
	case rank >= g.size:
		return rank - g.size
	default:
		return rank
	}
}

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
	return g.endRound(g.backend.Exchange(ctx, g.sends, g.recvs))
}

// endRound forgets the messages of an exchange, and passes its result on.
func (g *Group) endRound(err error) error {
	g.progress.Advance()
	clear(g.sends)
	clear(g.recvs)
	g.sends, g.recvs = g.sends[:0], g.recvs[:0]
	return err
}

// roundBytes is the most that one exchange with all ranks moves on a lane. Up to 257 ranks it so sends at most 16 MiB in all,
// and a long call can be seen to make progress.
func (g *Group) roundBytes() int { return max(16<<20/max(g.size-1, 4), 64<<10) }

// exchangeWithAll sends out(r) to each rank r, and fills in(r) from it. For this rank itself, that is a copy.
func (g *Group) exchangeWithAll(ctx context.Context, out, in func(rank int) []byte) error {
	if g.ins == nil {
		g.ins, g.outs = make([][]byte, g.size), make([][]byte, g.size)
	}
	defer clear(g.ins)
	defer clear(g.outs)
	for round, size := 0, g.roundBytes(); ; round++ {
		total := 0
		for r := range g.size {
			g.ins[r], g.outs[r] = piece(in(r), round, size), piece(out(r), round, size)
			total += len(g.ins[r]) + len(g.outs[r])
		}
		if total == 0 {
			return nil
		}
		if err := g.exchangeRound(ctx, g.ins, g.outs); err != nil {
			return err
		}
	}
}

// exchangeWithOthers is exchangeWithAll without this rank's own copy.
func (g *Group) exchangeWithOthers(ctx context.Context, out, in func(rank int) []byte) error {
	unlessOwn := func(part func(rank int) []byte, rank int) []byte {
		if rank == g.rank {
			return nil
		}
		return part(rank)
	}
	return g.exchangeWithAll(ctx, func(r int) []byte { return unlessOwn(out, r) }, func(r int) []byte { return unlessOwn(in, r) })
}

func (g *Group) exchangeRound(ctx context.Context, in, out [][]byte) error {
	if g.transposes() {
		return g.endRound(g.transposer.Transpose(ctx, in, out))
	}
	copy(in[g.rank], out[g.rank])
	for distance := 1; distance < g.size; distance++ {
		to, from := g.neighbour(distance), g.neighbour(-distance)
		g.send(to, out[to])
		g.recv(from, in[from])
	}
	return g.exchange(ctx)
}

func (g *Group) transposes() bool { return g.transposer != nil && g.allShareMemory }
