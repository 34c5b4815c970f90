package conformance

import (
	"context"
	"slices"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

// This file checks that Exchange delivers its messages, and what it does with their memory.

// exchangeWithAll sends messages of these sizes to every peer, and receives theirs, in one call.
func (c *check) exchangeWithAll(sizes ...int) {
	c.doing("exchanging messages of %v bytes with every peer in one call", sizes)
	c.mustExchange(c.withAll(sizes...)...)
}

func checkOrder(c *check) {
	c.exchangeWithAll(16, 16, 16)
	random := c.random()
	for range 20 {
		sizes := make([]int, 1+random.IntN(6))
		for i := range sizes {
			sizes[i] = 1 + random.IntN(1<<random.IntN(15))
		}
		c.exchangeWithAll(sizes...)
	}
	// Long and short messages often take different ways, and many in one call are often sorted by peer.
	c.exchangeWithAll(2<<20, 8, 70_000, 8, 8, 2<<20, 0, 1)
	c.exchangeWithAll(slices.Repeat([]int{24}, 100)...)
}

func checkEmpty(c *check) {
	c.doing("exchanging no messages")
	c.requireNoError(c.b.Exchange(c.ctx, nil, nil))
	c.requireNoError(c.b.Exchange(c.ctx, []backend.Message{}, []backend.Message{}))
	c.exchangeWithAll(0)
	c.exchangeWithAll(0, 0, 5, 0, 0, 7, 0)

	for _, nilSend := range []bool{true, false} {
		c.doing("an empty message whose Data is nil at one end only")
		send, recv := backend.Message{Peer: c.next(), Data: []byte{}}, backend.Message{Peer: c.previous()}
		if nilSend {
			send.Data, recv.Data = recv.Data, send.Data
		}
		c.requireNoError(c.b.Exchange(c.ctx, []backend.Message{send}, []backend.Message{recv}))
		c.exchangeWithAll(3)
	}

	c.doing("empty messages that are batched at one end only")
	c.together(func(c *check) {
		c.mustExchange(c.to(c.next(), 0), c.to(c.next(), 0), c.to(c.next(), 4), c.to(c.next(), 0))
		c.mustExchange(c.to(c.next(), 0))
		c.mustExchange(c.to(c.next(), 4))
	}, func(c *check) {
		c.mustExchange(c.from(c.previous(), 0))
		c.mustExchange(c.from(c.previous(), 0))
		c.mustExchange(c.from(c.previous(), 4), c.from(c.previous(), 0), c.from(c.previous(), 0), c.from(c.previous(), 4))
	})
}

func checkLarge(c *check) { c.exchangeWithAll(24<<20/c.size+3, 1) }

// checkContents sends what a transport might compress, skip, or take for its own framing.
func checkContents(c *check) {
	for _, size := range []int{1, 4, 8, 100, 5000, 300_000} {
		for _, value := range []byte{0, 0xff, '\n', 1, 1} {
			c.doing("%d bytes that are all %#x", size, value)
			content := repeated(value)(size)
			c.mustExchange(transfer{c.next(), true, content}, transfer{c.previous(), false, content})
		}
	}

	c.doing("every message of one byte")
	var transfers []transfer
	for value := range 256 {
		content := span{[]byte{byte(value)}, 0, 1}
		transfers = append(transfers, transfer{c.next(), true, content}, transfer{c.previous(), false, content})
	}
	c.mustExchange(transfers...)
}

// checkLayout lays messages out in memory as callers do, where the other cases give each a buffer of its own.
func checkLayout(c *check) {
	for _, size := range []int{8, 3000, 300_000} {
		c.doing("one buffer of %d bytes, sent to every peer twice, and its second half once more", size)
		src := newBuffer("the sends", tensor.U8, 0, c.noise(size, c.rank, size))
		var sends, recvs []backend.Message
		var want []span
		for peer := range c.peers {
			whole := c.noise(size, peer, size)
			half := span{whole.pattern, whole.from + size/2, size / 2}
			want = append(want, whole, whole, half)
			for _, data := range [][]byte{src.data, src.data, src.data[size/2:]} {
				sends = append(sends, backend.Message{Peer: peer, Data: data})
			}
		}
		dst := newDestination("the receives, which lie side by side", tensor.U8, 1, ruleDelivery, want...)
		rest := dst.data
		for _, send := range sends {
			recvs, rest = append(recvs, backend.Message{Peer: send.Peer, Data: rest[:len(send.Data)]}), rest[len(send.Data):]
		}
		c.mustCall(c.exchangeOf(sends, recvs, src, dst))

		c.doing("the same two buffers of %d bytes in one call after another, with one byte changed", size)
		out, in, expected := make([]byte, size), make([]byte, size), make([]byte, size)
		for round := range 6 {
			out[size*round/7]++
			expected[size*round/7]++
			fill(in, stale(size))
			c.requireNoError(c.b.Exchange(c.ctx, []backend.Message{{Peer: c.next(), Data: out}}, []backend.Message{{Peer: c.previous(), Data: in}}))
			c.requireBytes(in, tensor.U8, span{expected, 0, size}, ruleDelivery)
		}
	}
}

// checkBuffers has first the receiver come late and then the sender, at sizes that are buffered and that are not.
func checkBuffers(c *check) {
	sizes := []int{8, 3000, 300_000, bulkBytes}
	if !c.Short {
		sizes = append(sizes, 200, 20_000, 65_536, 1<<20, 3<<20)
	}
	for _, size := range sizes {
		for _, late := range []int{1, 0} {
			c.doing("%d bytes from rank 0 to rank 1, of which rank %d is late, overwritten as soon as each call has returned", size, late)
			if c.rank > 1 {
				continue
			}
			if c.rank == late {
				time.Sleep(settleTime)
			}
			if c.rank == 0 {
				c.mustCall(c.watchingSource(c.exchange(c.to(1, size))))
			} else {
				c.mustCall(c.exchange(c.from(0, size)))
			}
		}
	}
	time.Sleep(settleTime)
}

// watchingSource reads a call's only buffer all the while, as any other reader of a source may.
func (c *check) watchingSource(send call) call {
	return call{buffers: send.buffers, run: func(ctx context.Context) error {
		running, returned := context.WithCancel(ctx)
		wait := c.start(func(c *check) {
			for running.Err() == nil {
				c.requireContent(send.buffers[0], true)
				time.Sleep(time.Millisecond)
			}
		})
		err := send.run(ctx)
		returned()
		wait()
		return err
	}}
}
