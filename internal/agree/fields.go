package agree

import (
	"math"

	"github.com/varflow/varflow/internal/comm/wire"
)

// This file has the bytes of each item of a frame. A wire.Reader remembers its first failure, and gives zeros from then
// on.

func appendInts(b []byte, numbers ...int) []byte {
	for _, n := range numbers {
		b = wire.AppendInt(b, n)
	}
	return b
}

func readRank(r *wire.Reader) int { return r.Int(0, math.MaxInt32) }

func readCount(r *wire.Reader) int { return r.Int(0, math.MaxInt) }

func readAnyInt(r *wire.Reader) int { return r.Int(math.MinInt, math.MaxInt) }

func appendTextClaim[V ~string](b []byte, c Claim[V]) []byte {
	return wire.AppendBool(wire.AppendInt(wire.AppendBytes(b, c.Value), c.Rank), c.Made)
}

func readTextClaim[V ~string](r *wire.Reader) Claim[V] {
	return Claim[V]{Value: V(r.Text()), Rank: readRank(r), Made: r.Bool()}
}

func appendStep(b []byte, c Claim[int]) []byte {
	return wire.AppendBool(appendInts(b, c.Value, c.Rank), c.Made)
}

func readStep(r *wire.Reader) Claim[int] {
	return Claim[int]{Value: readAnyInt(r), Rank: readRank(r), Made: r.Bool()}
}

func appendEntry(b []byte, form int, name string, t *Terms) []byte {
	b = wire.AppendBytes(wire.AppendInt(b, form), name)
	b = appendTextClaim(b, t.Signature)
	return wire.AppendBool(appendInts(b, t.Priority, t.Bytes, t.Choice, t.Joined), t.Rooted)
}

func readEntry(r *wire.Reader) tableEntry {
	return tableEntry{name: r.Text(), Terms: Terms{
		Signature: readTextClaim[Signature](r), Priority: readAnyInt(r), Bytes: readCount(r), Choice: readCount(r),
		Joined: readRank(r), Rooted: r.Bool(),
	}}
}

func appendTrouble(b []byte, t *trouble) []byte {
	b = appendTextClaim(b, t.otherSignature)
	b = appendStep(b, t.otherStep)
	b = appendTextClaim(b, t.fault)
	b = wire.AppendBool(wire.AppendInt(b, t.closed.Rank), t.closed.Made)
	return appendInts(appendInts(b, t.absentees, len(t.absent)), t.absent...)
}

func readTrouble(r *wire.Reader) *trouble {
	t := &trouble{
		otherSignature: readTextClaim[Signature](r),
		otherStep:      readStep(r),
		fault:          readTextClaim[encodedError](r),
		closed:         Claim[struct{}]{Rank: readRank(r), Made: r.Bool()},
		absentees:      readRank(r),
	}
	for range r.Int(0, listedAbsentees) {
		t.absent = append(t.absent, readRank(r))
	}
	return t
}

func (closingNotice) appendTo(b []byte) []byte { return appendInts(b, formClosingNotice) }

func (endOfBatch) appendTo(b []byte) []byte { return appendInts(b, formEndOfBatch) }

func (d demand) appendTo(b []byte) []byte {
	return wire.AppendBytes(appendInts(b, formDemand, int(d.kind), d.index), d.name)
}

func (s stallNotice) appendTo(b []byte) []byte {
	b = wire.AppendBytes(appendInts(b, formStallNotice), s.name)
	b = appendInts(b, len(s.missing))
	for _, missing := range s.missing {
		b = appendInts(b, missing.first, missing.end)
	}
	return b
}

func (s stallNews) appendTo(b []byte) []byte {
	return wire.AppendBytes(appendInts(b, formStallNews), s.reason)
}

func (i introduction) appendTo(b []byte) []byte { return appendInts(b, formIntroduction, i.from, i.to) }

func (p pulse) appendTo(b []byte) []byte {
	return wire.AppendBool(appendInts(b, formPulse, p.moves, p.silent), p.longBusy)
}

func (p piece) appendTo(b []byte) []byte { return appendInts(b, formPiece, p.transfer, p.bytes) }

func readSignal(r *wire.Reader, form int) signal {
	switch form {
	case formClosingNotice:
		return closingNotice{}
	case formEndOfBatch:
		return endOfBatch{}
	case formDemand:
		return demand{kind: demandKind(r.Int(0, int(expire))), index: readCount(r), name: r.Text()}
	case formStallNotice:
		s := stallNotice{name: r.Text()}
		for range r.Int(0, fanout+1) {
			s.missing = append(s.missing, span{readRank(r), readRank(r)})
		}
		return s
	case formStallNews:
		return stallNews{r.Text()}
	case formIntroduction:
		return introduction{from: readRank(r), to: readRank(r)}
	case formPulse:
		return pulse{moves: readAnyInt(r), silent: r.Int(nobody, math.MaxInt32), longBusy: r.Bool()}
	default:
		return piece{transfer: readCount(r), bytes: r.Int(1, pieceBytes)}
	}
}
