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

// exchangeWithAll sends src(r) to each rank r, and fills dst(r) from it. For this rank itself, that is a copy.
func (g *Group) exchangeWithAll(ctx context.Context, dst, src func(rank int) []byte) error {
	if g.dstPieces == nil {
		g.dstPieces, g.srcPieces = make([][]byte, g.size), make([][]byte, g.size)
	}
	defer clear(g.dstPieces)
	defer clear(g.srcPieces)
	for round, size := 0, g.roundBytes(); ; round++ {
		total := 0
		for r := range g.size {
			g.dstPieces[r], g.srcPieces[r] = piece(dst(r), round, size), piece(src(r), round, size)
			total += len(g.dstPieces[r]) + len(g.srcPieces[r])
		}
		if total == 0 {
			return nil
		}
		if err := g.exchangeRound(ctx, g.dstPieces, g.srcPieces); err != nil {
			return err
		}
	}
}

// exchangeWithOthers is exchangeWithAll without this rank's own copy.
func (g *Group) exchangeWithOthers(ctx context.Context, dst, src func(rank int) []byte) error {
	unlessOwn := func(part func(rank int) []byte, rank int) []byte {
		if rank == g.rank {
			return nil
		}
		return part(rank)
	}
	return g.exchangeWithAll(ctx, func(r int) []byte { return unlessOwn(dst, r) }, func(r int) []byte { return unlessOwn(src, r) })
}

func (g *Group) exchangeRound(ctx context.Context, dst, src [][]byte) error {
	if g.transposes() {
		return g.endRound(g.transposer.Transpose(ctx, dst, src))
	}
	copy(dst[g.rank], src[g.rank])
	for distance := 1; distance < g.size; distance++ {
		to, from := g.neighbour(distance), g.neighbour(-distance)
		g.send(to, src[to])
		g.recv(from, dst[from])
	}
	return g.exchange(ctx)
}

// transposes gives the same answer on all ranks, since those that all share memory have one kind of back end.
func (g *Group) transposes() bool { return g.transposer != nil && g.allShareMemory }
