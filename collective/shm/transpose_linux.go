package shm

import (
	"context"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/cpu"
)

// streamingBytes is the size from which a result cannot stay in a core's own caches. It is then written past them, which
// spares reading the old contents first.
const streamingBytes = 4 << 20

// bytesPerPoll is less than a borrower copies in the time of one poll.
const bytesPerPoll = 128

// Transpose sends src[r] to each rank r, this one too, and fills dst[r] from it. Package collective looks for it. It runs
// alone, and so does the matching call of each rank with which it has anything to move.
//
// A part goes through its ring, or is lent (see loan). Between two ranks the order is: the part or its loan, the answer to
// the other's loan, and the part after all if its loan has been declined.
func (e *end) Transpose(ctx context.Context, dst, src [][]byte) (err error) {
	e.calls.RLock()
	defer e.calls.RUnlock()
	defer func() {
		if err != nil {
			e.revokeLoans()
		}
	}()

	// This rank's own copy fills the wait for the peers' parts and loans. Where there are loans, half of it is kept for the
	// wait for their answers.
	ownDst, ownSrc := dst[e.job.Rank], src[e.job.Rank]
	half := len(ownSrc)
	if e.addPartsAndLoans(dst, src) {
		half = half / 2 &^ (cpu.LineSize - 1)
	}
	streaming := totalBytes(dst) >= streamingBytes
	first := exchange{streaming: streaming, ownDst: ownDst[:half], ownSrc: ownSrc[:half]}
	second := exchange{streaming: streaming, ownDst: ownDst[half:], ownSrc: ownSrc[half:]}
	if err := e.flush(ctx, &first); err != nil {
		return err
	}
	e.borrowAndAddAnswers(dst)
	second.morePolls = min(totalBytes(src), maxLoanBytes) / bytesPerPoll
	if err := e.flush(ctx, &second); err != nil {
		return err
	}
	e.addDeclined(dst, src)
	return e.flush(ctx, &exchange{})
}

// Lends tells package collective whether Transpose offers loans.
func (e *end) Lends() bool { return e.loansPay }

func totalBytes(parts [][]byte) (total int) {
	for _, part := range parts {
		total += len(part)
	}
	return total
}

// addPartsAndLoans tells whether this rank lends anything.
func (e *end) addPartsAndLoans(dst, src [][]byte) (lending bool) {
	for rank, p := range e.others {
		sending, receiving := src[rank], dst[rank]
		p.lending, p.borrowing = p.send.lends(len(sending)), p.recv.lends(len(receiving))
		if p.lending {
			p.lent = e.lend(sending)
			sending, lending = p.lent.bytes(), true
		}
		if p.borrowing {
			receiving = p.borrowed.bytes()
		}
		add(&e.sends, rank, sending)
		add(&e.recvs, rank, receiving)
	}
	return lending
}

func (e *end) borrowAndAddAnswers(dst [][]byte) {
	for rank, p := range e.others {
		if p.borrowing {
			p.ownAnswer[0] = p.borrow(dst[rank])
			add(&e.sends, rank, p.ownAnswer[:])
		}
		if p.lending {
			add(&e.recvs, rank, p.peerAnswer[:])
		}
	}
}

// addDeclined also has both ends of a ring note that its loans fail, so that they try no more.
func (e *end) addDeclined(dst, src [][]byte) {
	for rank, p := range e.others {
		if p.lending && p.peerAnswer[0] == loanDeclined {
			p.send.mayLend = false
			add(&e.sends, rank, src[rank])
		}
		if p.borrowing && p.ownAnswer[0] == loanDeclined {
			p.recv.mayLend = false
			add(&e.recvs, rank, dst[rank])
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
