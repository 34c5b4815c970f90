package collective

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
)

// Between ranks that share memory, a small collective is over in one round: each rank sends each other its header and its
// data as one message. A receiver cannot know that message's length before it has read the header, so this needs a back end
// that takes a message shorter than its receive. A group that works so is called direct.
//
// A rank may have wrapped its back end, and so lack what the others have. Each header therefore says whether its rank has
// such a back end, and a group turns direct only after a call in which all have said so.

// shortExchanger is the back ends local and shm.
type shortExchanger interface {
	// ExchangeShort is Exchange in which a receive may be longer than its message. The peer may have sent that message
	// with either method.
	ExchangeShort(ctx context.Context, sends, recvs []backend.Message) error
}

// transposer is a shortExchanger that has a faster way to move the parts of a collective than Exchange.
type transposer interface {
	// Transpose sends src[r] to each rank r, this one too, and fills dst[r] from it. The parts of src may overlap each
	// other, and no others may.
	Transpose(ctx context.Context, dst, src [][]byte) error
	// Lends tells whether receivers try to copy long parts themselves. It gives the same answer on all ranks.
	Lends() bool
}

// directBlockBytes holds a header and 4 KiB, beyond which a second round costs little beside the copying.
const directBlockBytes = baseBlockBytes + 4<<10

// mayTurnDirect is false for a large group, where a message to every rank would cost more than gather's rounds.
func (g *Group) mayTurnDirect() bool { return !g.direct && g.allShareMemory && g.size <= radix }

func (g *Group) turnDirect() {
	g.direct, g.blockBytes = true, directBlockBytes
	g.headers = aligned(g.size * g.blockBytes)
	for distance := 1; distance < g.size; distance++ {
		to, from := g.neighbour(-distance), g.neighbour(distance)
		g.headerSends = append(g.headerSends, backend.Message{Peer: to})
		g.headerRecvs = append(g.headerRecvs, backend.Message{Peer: from, Data: g.block(g.headers, g.blockBytes, from)})
	}
}

// gatherDirectly fills the table of headers in one round.
func (g *Group) gatherDirectly(ctx context.Context, message func(rank int) []byte) error {
	for i := range g.headerSends {
		m := &g.headerSends[i]
		m.Data = message(m.Peer)
	}
	err := g.short.ExchangeShort(ctx, g.headerSends, g.headerRecvs)
	g.progress.Advance()
	return err
}
