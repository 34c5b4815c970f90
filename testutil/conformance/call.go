package conformance

import (
	"context"
	"errors"
	"slices"
	"unsafe"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

const ruleDelivery = "the k-th message sent on a lane fills the k-th receive, whole"

// call is one rank's part in an exchange, a collective or a split, ready to be made once.
type call struct {
	run     func(context.Context) error
	buffers []*buffer
}

// tryCall makes a call, and checks its buffers whatever it returns. So a call may fail, but never lie.
func (c *check) tryCall(ctx context.Context, k call) error {
	err := k.run(ctx)
	for _, b := range k.buffers {
		c.requireContent(b, err == nil)
	}
	c.retire(k.buffers)
	return err
}

// mustCall makes a call that has to succeed. A native collective may also decline.
func (c *check) mustCall(k call) {
	if err := c.tryCall(c.ctx, k); !declined(err) {
		c.requireNoError(err)
	}
}

// errDeclined replaces errors.ErrUnsupported where the contract allows that.
var errDeclined = errors.New("the back end leaves the call to the shared algorithm")

func declined(err error) bool { return errors.Is(err, errDeclined) }

// transfer is one message of an exchange.
type transfer struct {
	peer    int
	sending bool
	content span
}

// to returns the next message to a peer.
func (c *check) to(peer, size int) transfer {
	c.sent[peer]++
	return transfer{peer, true, c.noise(size, c.id, c.rank, peer, c.sent[peer])}
}

// from returns the next message from a peer.
func (c *check) from(peer, size int) transfer {
	c.received[peer]++
	return transfer{peer, false, c.noise(size, c.id, peer, c.rank, c.received[peer])}
}

// exchange returns a call of Exchange with these messages.
func (c *check) exchange(transfers ...transfer) call {
	var sends, recvs []backend.Message
	var buffers []*buffer
	for _, t := range transfers {
		variant := mix(t.content.from, t.peer)
		if t.sending {
			b := newBuffer("a send", tensor.U8, variant, t.content)
			sends, buffers = append(sends, backend.Message{Peer: t.peer, Data: b.data}), append(buffers, b)
		} else {
			b := newDestination("a receive", tensor.U8, variant, ruleDelivery, t.content)
			recvs, buffers = append(recvs, backend.Message{Peer: t.peer, Data: b.data}), append(buffers, b)
		}
	}
	return c.exchangeOf(sends, recvs, buffers...)
}

// exchangeOf is exchange for messages that the caller has laid out in buffers.
func (c *check) exchangeOf(sends, recvs []backend.Message, buffers ...*buffer) call {
	return call{buffers: buffers, run: func(ctx context.Context) error {
		given := slices.Clone(sends)
		err := c.b.Exchange(ctx, sends, recvs)
		c.require(!resliced(given, sends), ruleSource, "the Data of a send has become another slice")
		clear(sends) // A back end that still looks at the messages now finds none.
		clear(recvs)
		return err
	}}
}

// resliced tells whether a message has a slice that none was given. A back end may sort the messages, or drop some.
func resliced(given, after []backend.Message) bool {
	type slice struct {
		start *byte
		size  int
	}
	of := func(m backend.Message) slice { return slice{unsafe.SliceData(m.Data), len(m.Data)} }
	if slices.EqualFunc(given, after, func(a, b backend.Message) bool { return of(a) == of(b) }) {
		return false
	}
	known := map[slice]bool{{}: true}
	for _, m := range given {
		known[of(m)] = true
	}
	return slices.ContainsFunc(after, func(m backend.Message) bool { return !known[of(m)] })
}

// mustExchange makes an exchange that has to succeed.
func (c *check) mustExchange(transfers ...transfer) { c.mustCall(c.exchange(transfers...)) }

// tryExchange makes an exchange that may fail.
func (c *check) tryExchange(transfers ...transfer) error {
	return c.tryCall(c.ctx, c.exchange(transfers...))
}

// withAll returns messages of these sizes to and from every peer.
func (c *check) withAll(sizes ...int) (transfers []transfer) {
	for _, size := range sizes {
		for peer := range c.peers {
			transfers = append(transfers, c.to(peer, size), c.from(peer, size))
		}
	}
	return transfers
}

// roundRing returns messages of these sizes to the next rank, and from the previous one.
func (c *check) roundRing(sizes ...int) (transfers []transfer) {
	for _, size := range sizes {
		transfers = append(transfers, c.to(c.next(), size), c.from(c.previous(), size))
	}
	return transfers
}

// bulkBytes is more than a transport is likely to buffer, so that a send of it has to wait for its receiver.
const bulkBytes = 12 << 20
