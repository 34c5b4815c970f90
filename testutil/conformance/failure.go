package conformance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/tensor"
)

var errOnPurpose = errors.New("on purpose")

func checkCancel(c *check) {
	c.doing("rank 1 waiting for rank 0 until its context ends")
	switch c.rank {
	case 0:
		_, err := c.recv(c.b, 1, 1)
		c.works(err)
		_ = c.send(c.b, 1, []byte("too late")) // that lane is in no known state
	case 1:
		ctx, cancel := context.WithTimeout(c.ctx, settleTime)
		defer cancel()
		data := make([]byte, 8)
		err := c.b.Exchange(ctx, nil, []backend.Message{{Peer: 0, Data: data}})
		c.require(err != nil, "Exchange fails when its context ends", "it returned nil")
		c.works(c.send(c.b, 0, []byte{1}))
		time.Sleep(2 * settleTime)
		c.same(make([]byte, 8), data, ruleLate)
	}
}

func checkAbort(c *check) {
	const rule = "Abort fails the waiting and later calls of every rank with its cause"
	c.doing("rank 0 aborting while the others wait for each other")
	next := c.rank%(c.size-1) + 1
	if next == c.rank {
		next = 0
	}
	if c.rank == 0 {
		time.Sleep(settleTime)
		c.b.Abort(&backend.RankError{Rank: 0, Err: fmt.Errorf("%w: %w", backend.ErrAborted, errOnPurpose)})
	}
	_, err := c.recv(c.b, next, 8)
	c.fails(err, backend.ErrAborted, errOnPurpose.Error(), rule)
	c.fails(c.send(c.b, next, []byte{1}), backend.ErrAborted, errOnPurpose.Error(), rule)
	c.b.Abort(err)
}

func checkClose(c *check) {
	const rule = "Close fails the calls that need its rank, and its own, with its cause"
	if c.rank == 0 {
		c.doing("sending a last message, and closing while a call waits")
		for peer := range c.peers {
			c.works(c.send(c.b, peer, c.message(0, peer, 0, 16)))
		}
		cause := backend.Lost(0, errOnPurpose)
		c.together(func() {
			_, err := c.recv(c.b, 1, 8)
			c.fails(err, backend.ErrRankLost, "", rule)
		}, func() {
			time.Sleep(settleTime)
			c.works(c.b.Close(cause))
		})
		c.fails(c.send(c.b, 1, []byte{1}), backend.ErrRankLost, errOnPurpose.Error(), rule)
		return
	}

	c.doing("receiving from rank 0, which sends one message and closes")
	time.Sleep(3 * settleTime)
	got, err := c.recv(c.b, 0, 16)
	c.require(err == nil, "what a rank sent before it closed can be received", "%v", err)
	c.same(c.message(0, c.rank, 0, 16), got, ruleDelivery)
	_, err = c.recv(c.b, 0, 8)
	c.fails(err, backend.ErrRankLost, errOnPurpose.Error(), rule)

	const others = "a closed rank fails only the calls that need it"
	if c.rank == 1 && c.size > 2 {
		err = c.send(c.b, 2, []byte{1})
		c.require(err == nil, others, "%v", err)
	} else if c.rank == 2 {
		_, err = c.recv(c.b, 1, 1)
		c.require(err == nil, others, "%v", err)
	}
}

func checkKill(c *check) {
	c.doing("all-reducing 4 MiB while rank %d is killed", killedRank)
	g, buf := collective.New(c.b), tensor.NewBuffer(tensor.F32, 1<<20)
	err := g.Barrier(c.ctx)
	for first := true; err == nil; first = false {
		if err = g.AllReduce(c.ctx, buf, buf, collective.Sum); first && c.rank == killedRank {
			time.AfterFunc(settleTime, c.Kill)
		}
	}
	c.fails(err, backend.ErrRankLost, fmt.Sprintf("rank %d:", killedRank), "a dead rank fails the calls that need it, and is named")
}
