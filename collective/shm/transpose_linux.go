package shm

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/cpu"
)

// streamingBytes is the size from which a result cannot stay in a core's own caches. It is then written past them, which
// spares reading the old contents first.
const streamingBytes = 4 << 20

// bytesPerPoll is less than a borrower copies in the time of one poll.
const bytesPerPoll = 128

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

	// This rank's own copy fills the waits: that for the peers' parts and loans, and that for their answers.
	self := e.job.Rank
	first := exchange{streaming: totalBytes(in) >= streamingBytes, ownDst: in[self], ownSrc: out[self]}
	second := exchange{streaming: first.streaming}
	if own := len(in[self]); own <= maxLoanBytes {
		half := own / 2 &^ (cpu.LineSize - 1)
		first.ownSrc, second.ownSrc, second.ownDst = out[self][:half], out[self][half:], in[self][half:]
	}
	e.addPartsAndLoans(in, out)
	if err := e.flush(ctx, &first); err != nil {
		return err
	}
	e.borrowAndAddAnswers(in)
	second.morePolls = min(totalBytes(out), maxLoanBytes) / bytesPerPoll
	if err := e.flush(ctx, &second); err != nil {
		return err
	}
	e.addDeclined(in, out)
	return e.flush(ctx, &exchange{})
}

func totalBytes(parts [][]byte) (total int) {
	for _, part := range parts {
		total += len(part)
	}
	return total
}

func (e *end) addPartsAndLoans(in, out [][]byte) {
	for rank, p := range e.others {
		sending, receiving := out[rank], in[rank]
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
}

func (e *end) borrowAndAddAnswers(in [][]byte) {
	for rank, p := range e.others {
		if p.borrowing {
			p.ownAnswer[0] = p.borrow(in[rank])
			add(&e.sends, rank, p.ownAnswer[:])
		}
		if p.lending {
			add(&e.recvs, rank, p.peerAnswer[:])
		}
	}
}

// addDeclined also has both ends of a ring note that its loans fail, so that they try no more.
func (e *end) addDeclined(in, out [][]byte) {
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
}

// add puts a message on a list for the next flush. Both ends know when one would be empty, and leave it out.
func add(list *[]backend.Message, rank int, data []byte) {
	if len(data) > 0 {
		*list = append(*list, backend.Message{Peer: rank, Data: data})
	}
}

func (e *end) flush(ctx context.Context, x *exchange) error {
	if len(e.sends)+len(e.recvs)+len(x.ownSrc) == 0 {
		return nil
	}
	err := e.exchangeMessages(ctx, x, e.sends, e.recvs)
	clear(e.sends)
	clear(e.recvs)
	e.sends, e.recvs = e.sends[:0], e.recvs[:0]
	return err
}
