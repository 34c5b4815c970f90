package collective

import (
	"context"
	"slices"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// Broadcast copies the root's buf to every other rank's.
func (g *Group) Broadcast(ctx context.Context, buf tensor.Buffer, root int) error {
	return g.do(ctx, "Group.Broadcast", summarize(kindBroadcast, buf, root), func() error { return g.broadcast(ctx, buf, root) })
}

func (g *Group) broadcast(ctx context.Context, buf tensor.Buffer, root int) error {
	h := &header{kind: kindBroadcast, dtype: buf.DType(), root: root, src: buf.Len()}
	if root < 0 || root >= g.size {
		h.fault = faultRoot
	}
	if buf.OnDevice() {
		return g.callFromDevice(ctx, &deviceCall{header: *h, dst: buf, src: buf})
	}
	data := buf.Bytes()
	var payload []byte
	if g.rank == root {
		payload = data
	}
	if err := g.agree(ctx, h, payload); err != nil {
		return err
	}
	if g.anyOnDevice {
		return g.finishWithDevices(ctx, &deviceCall{header: *h, dst: buf, src: buf})
	}
	if g.size == 1 || len(data) == 0 {
		return nil
	}
	if b, ok := g.onHost.(backend.Broadcaster); ok {
		if err := b.Broadcast(ctx, nativeBuffer(buf), root); handled(err) {
			return err
		}
	}
	switch {
	case len(data) > g.payloadBytes() && len(data) <= g.flatBytes():
		return g.broadcastFlat(ctx, data, root)
	case len(data) > smallBytes:
		return g.broadcastLarge(ctx, data, root)
	case len(data) > g.payloadBytes():
		return g.broadcastSmall(ctx, data, root)
	case g.rank != root:
		copy(data, g.payload(root))
	}
	return nil
}

// flatBytes is the most that the ranks get sooner straight from the root than through each other.
func (g *Group) flatBytes() int {
	switch {
	case !g.direct || !g.transposes():
		return 0
	case g.size > 2 && !g.transposer.Lends():
		return smallBytes // The root itself copies the data for each rank, one after the other.
	}
	return 512 << 10
}

// broadcastFlat has the root send the data to each rank.
func (g *Group) broadcastFlat(ctx context.Context, data []byte, root int) error {
	from := func(rank int) []byte {
		if rank != root {
			return nil
		}
		return data
	}
	return g.exchangeWithOthers(ctx, from, func(int) []byte { return from(g.rank) })
}

// broadcastSmall doubles the number of ranks that have the data in each round.
func (g *Group) broadcastSmall(ctx context.Context, data []byte, root int) error {
	place := (g.rank - root + g.size) % g.size
	for have := 1; have < g.size; have *= 2 {
		if place < have && place+have < g.size {
			g.send(g.neighbour(have), data)
		} else if place >= have && place < 2*have {
			g.recv(g.neighbour(-have), data)
		}
		if err := g.exchange(ctx); err != nil {
			return err
		}
	}
	return nil
}

// broadcastLarge has the root send one part to each other rank, which passes it on piece by piece as it arrives.
// No rank sends or receives more than the data once.
func (g *Group) broadcastLarge(ctx context.Context, data []byte, root int) error {
	counts := evenCounts(g.srcCounts, len(data), g.size-1)
	longest := counts[0]
	p := g.srcParts.set(slices.Insert(counts, root, 0), tensor.U8)
	for i := 0; (i-1)*maxPieceBytes < longest; i++ {
		at := func(rank, i int) []byte { return piece(p.of(data, rank), i, maxPieceBytes) }
		for distance := 1; distance < g.size; distance++ {
			switch peer := g.neighbour(distance); root {
			case g.rank:
				g.send(peer, at(peer, i))
			case peer:
				g.recv(root, at(g.rank, i))
			default:
				g.send(peer, at(g.rank, i-1))
				g.recv(peer, at(peer, i-1))
			}
		}
		if err := g.exchange(ctx); err != nil {
			return err
		}
	}
	return nil
}
