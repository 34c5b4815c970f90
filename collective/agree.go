package collective

import (
	"context"
	"fmt"
)

// Barrier returns once every rank has called it.
func (g *Group) Barrier(ctx context.Context) error {
	return g.do(ctx, "Group.Barrier", summary(kindBarrier), func() error { return g.agree(ctx, &header{kind: kindBarrier}, nil) })
}

// agree gives every rank all the headers, each with its payload if that fits, and checks them. All ranks judge the
// same table, so all reach the same verdict.
func (g *Group) agree(ctx context.Context, h *header, payload []byte) error {
	message := g.announce(h, payload)
	return g.tradeHeaders(ctx, func(int) []byte { return message })
}

// tradeHeaders is the rest of agree, after announce. In a direct group, message gives the header and payload for each rank.
func (g *Group) tradeHeaders(ctx context.Context, message func(rank int) []byte) error {
	var err error
	if g.direct {
		err = g.gatherDirectly(ctx, message)
	} else {
		err = g.gather(ctx, g.headers, g.blockBytes)
	}
	if err != nil {
		return err
	}
	return g.judge()
}

// announce puts this rank's header in the table, with the payload if that fits, and returns both.
func (g *Group) announce(h *header, payload []byte) []byte {
	if g.mayTurnDirect() {
		g.turnDirect()
	}
	h.sharesMemory = g.short != nil
	h.put(g.headers)
	if len(payload) > g.payloadBytes() {
		payload = nil
	}
	return append(g.headers[:headerBytes], payload...)
}

func (g *Group) judge() error {
	if g.allShareMemory && g.headersAreEqual() {
		g.anyOnDevice = locationOf(g.headers) != inHostMemory
		return nil
	}
	first := g.header(0)
	differs, allShareMemory := 0, true
	g.anyOnDevice = false
	for r := range g.size {
		h := g.header(r)
		if h.kind == kindSend {
			return fmt.Errorf("%w: %v met a Send of rank %d that has not been received", ErrMismatch, g.header(g.rank), r)
		}
		if h.fault != 0 {
			return refusal{&RankError{Rank: r, Err: fmt.Errorf("%w: %v: %s", ErrMismatch, h, faultTexts[h.fault])}}
		}
		if differs == 0 && h != first && h.common() != first.common() {
			differs = r
		}
		allShareMemory = allShareMemory && h.sharesMemory
		g.anyOnDevice = g.anyOnDevice || h.location != inHostMemory
	}
	if differs != 0 {
		return mismatch("rank 0 called %v, and rank %d %v", first, differs, g.header(differs))
	}
	g.allShareMemory = allShareMemory
	return nil
}

// headersAreEqual spares the usual call the parsing. It tells whether all headers are this rank's, and that has no fault.
func (g *Group) headersAreEqual() bool {
	own := (*[headerBytes]byte)(g.headers)
	for at := g.blockBytes; at < len(g.headers); at += g.blockBytes {
		if *(*[headerBytes]byte)(g.headers[at:]) != *own {
			return false
		}
	}
	return faultOf(own[:]) == 0
}

func mismatch(format string, args ...any) error {
	return refusal{fmt.Errorf("%w: %s", ErrMismatch, fmt.Sprintf(format, args...))}
}

func (g *Group) header(rank int) header { return parseHeader(g.block(g.headers, g.blockBytes, rank)) }

func (g *Group) payload(rank int) []byte { return g.block(g.headers, g.blockBytes, rank)[headerBytes:] }

// payloadBytes is the most that travels with a header in the call under way.
func (g *Group) payloadBytes() int { return g.blockBytes - headerBytes }
