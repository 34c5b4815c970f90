package shm

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
)

// streamingBytes is the size from which a result cannot stay in a core's own caches. It is then written past them, which
// spares reading the old contents first.
const streamingBytes = 4 << 20

// Transpose sends out[r] to each rank r, this one too, and fills in[r] from it. Package collective looks for it. All ranks
// call it together, and it runs alone.
//
// A part goes through its ring, or is lent (see loan). Between two ranks the order is: the part or its loan, the answer to
// the other's loan, and the part after all if its loan has been declined.
func (e *end) Transpose(ctx context.Context, in, out [][]byte) (err error) {
	e.calls.RLock()
	defer e.calls.RUnlock()
	defer func() {
		if err != nil {
			e.revokeLoans()
		}
	}()
	if err := e.sendPartsAndLoans(ctx, in, out); err != nil {
		return err
	}
	if err := e.answerLoans(ctx, in); err != nil {
		return err
	}
	return e.sendDeclined(ctx, in, out)
}

func (e *end) sendPartsAndLoans(ctx context.Context, in, out [][]byte) error {
	self := e.job.Rank
	received := len(in[self])
	for rank, p := range e.others {
		sending, receiving := out[rank], in[rank]
		received += len(receiving)
		p.lending, p.borrowing = p.send.lends(len(sending)), p.recv.lends(len(receiving))
		if p.lending {
			p.lent = e.lend(sending)
			sending = p.lent.bytes()
		}
		if p.borrowing {
			receiving = p.borrowed.bytes()
		}
		add(&e.sends, rank, sending)
		add(&e.recvs, rank, receiving)
	}
	return e.flush(ctx, exchange{streaming: received >= streamingBytes, ownDst: in[self], ownSrc: out[self]})
}

func (e *end) answerLoans(ctx context.Context, in [][]byte) error {
	for rank, p := range e.others {
		if p.borrowing {
			p.ownAnswer[0] = p.borrow(in[rank])
			add(&e.sends, rank, p.ownAnswer[:])
		}
		if p.lending {
			add(&e.recvs, rank, p.peerAnswer[:])
		}
	}
	return e.flush(ctx, exchange{})
}

// sendDeclined also has both ends of a ring note that its loans fail, so that they try no more.
func (e *end) sendDeclined(ctx context.Context, in, out [][]byte) error {
	for rank, p := range e.others {
		if p.lending && p.peerAnswer[0] == loanDeclined {
			p.send.mayLend = false
			add(&e.sends, rank, out[rank])
		}
		if p.borrowing && p.ownAnswer[0] == loanDeclined {
			p.recv.mayLend = false
			add(&e.recvs, rank, in[rank])
		}
	}
	return e.flush(ctx, exchange{})
}

// add puts a message on a list for the next flush. Both ends know when one would be empty, and leave it out.
func add(list *[]backend.Message, rank int, data []byte) {
	if len(data) > 0 {
		*list = append(*list, backend.Message{Peer: rank, Data: data})
	}
}

func (e *end) flush(ctx context.Context, x exchange) error {
	if len(e.sends)+len(e.recvs)+len(x.ownSrc) == 0 {
		return nil
	}
	err := e.exchangeMessages(ctx, x, e.sends, e.recvs)
	clear(e.sends)
	clear(e.recvs)
	e.sends, e.recvs = e.sends[:0], e.recvs[:0]
	return err
}
