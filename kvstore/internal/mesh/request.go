package mesh

import (
	"fmt"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/base/spin"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/tensor"
)

// Outgoing is a request as its worker sees it.
type Outgoing struct {
	Server   int
	Priority int
	Ask      protocol.Ask
	// Body must be aligned, and stay as it is until Done.
	Body []byte
	// Answer, if it is not nil, is the memory for the answer, which must have its length. Otherwise it is allocated.
	Answer []byte
	// Done is called once, on any goroutine, when nothing uses the body or the answer any more. It must not block.
	Done callback.Done

	// Touched says that Answer has been written to, even if the call has failed.
	Touched bool

	unanswered []byte // the part of Answer whose pieces are still to come
	// sending counts the fetches that are being sent. A server can reply before the send of the last has returned.
	sending sync.WaitGroup
}

// prepareAnswer finds memory for an answer of some size.
func (c *Outgoing) prepareAnswer(size int) error {
	if c.Answer == nil && size > 0 {
		c.Answer = tensor.NewBuffer(tensor.U8, size).Bytes()
	}
	if len(c.Answer) != size {
		return fmt.Errorf("rank %d answers with %d bytes, not %d: %w", c.Server, size, len(c.Answer), wire.ErrMalformed)
	}
	c.Touched = true
	return nil
}

// Incoming is a request as its server sees it. It must get one Reply or Fail, when no fetch of it is under way.
type Incoming struct {
	Rank     int
	Priority int
	Ask      protocol.Ask
	// Size is the length of the body. Body is aligned, and must not be changed. It is shorter if it has to be fetched.
	Size int
	Body []byte

	// It came either on a link, or from this rank's own worker.
	link *link
	id   int
	own  *Outgoing
}

// AtHand tells whether Body is the whole body.
func (r *Incoming) AtHand() bool { return len(r.Body) == r.Size }

// IsOwn tells whether it comes from this rank, so that Reply copies its answer at once.
func (r *Incoming) IsOwn() bool { return r.own != nil }

// Fetch fills into, which is not empty, with some of a body that is not at hand. A request has one fetch at a time.
func (r *Incoming) Fetch(from int, into []byte, done callback.Done) {
	r.link.fetch(r.id, from, into, done)
}

// Reply answers the request. It tells whether it goes on reading answer after it has returned. If so, it calls sent once it
// has finished with that.
func (r *Incoming) Reply(answer []byte, sent func()) (later bool) {
	if r.own == nil {
		return r.link.reply(r.id, r.Priority, answer, sent)
	}
	err := r.own.prepareAnswer(len(answer))
	if err == nil {
		spin.CopyInTurns(r.own.Answer, answer)
	}
	r.own.Done(err)
	return false
}

// Fail answers the request with an error.
func (r *Incoming) Fail(err error) {
	if r.own == nil {
		r.link.post(&protocol.Failure{ID: r.id, Cause: encode(err)})
	} else {
		r.own.Done(err)
	}
}

func encode(err error) protocol.EncodedError { return string(backend.EncodeError(err)) }

func decode(cause protocol.EncodedError) error { return backend.DecodeError([]byte(cause)) }
