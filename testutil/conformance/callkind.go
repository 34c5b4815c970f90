package conformance

import (
	"context"
	"time"

	"github.com/varflow/varflow/tensor"
)

// This file prepares one call of each kind, for the cases that do the same to all of them.

// callKind is a kind of call that all ranks make, and that one of them, the absent rank, may keep the others waiting in.
type callKind struct {
	prepare func(c *check, absent int) call
	// needsAbsent says that no other rank's call can succeed without the absent rank's.
	needsAbsent   bool
	sendsToAbsent bool
	// collective calls may wait for any rank, and not just for the absent one.
	collective bool
}

// absentExchange is an Exchange that each of the other ranks has with the absent one.
type absentExchange struct {
	what string
	// sends and receives are as the other ranks see it.
	sends, receives bool
	// bulk has one of them move bulkBytes. The rest move little, so that the absent rank's memory does not grow with the group.
	bulk bool
}

var absentExchanges = []absentExchange{
	{what: "receive a little from", receives: true},
	{what: "receive much from", receives: true, bulk: true},
	{what: "send a little to", sends: true},
	{what: "send much to", sends: true, bulk: true},
	{what: "send much to, and receive much from,", sends: true, receives: true, bulk: true},
}

func (x absentExchange) prepare(c *check, absent int) call {
	c.doing("an Exchange in which the others %s rank %d", x.what, absent)
	sends, receives := x.sends, x.receives
	if c.rank == absent {
		sends, receives = receives, sends
	}
	bulkRank := (absent + 1) % c.size
	var transfers []transfer
	for peer := range c.peers {
		if c.rank != absent && peer != absent {
			continue
		}
		size := 16
		if x.bulk && (c.rank == bulkRank || peer == bulkRank) {
			size = c.trimmed(bulkBytes, 1<<20)
		}
		if sends {
			transfers = append(transfers, c.to(peer, size))
		}
		if receives {
			transfers = append(transfers, c.from(peer, size))
		}
	}
	return c.exchange(transfers...)
}

// callKinds returns those that apply to the back end.
func (c *check) callKinds() []callKind {
	var callKinds []callKind
	for _, x := range absentExchanges {
		callKinds = append(callKinds, callKind{prepare: x.prepare, needsAbsent: x.receives, sendsToAbsent: x.sends})
	}
	if c.CannotSurviveLoss {
		return callKinds
	}

	callKinds = append(callKinds, callKind{collective: true, prepare: func(c *check, _ int) call {
		c.doing("Split")
		return call{run: func(ctx context.Context) error {
			_, err := c.trySplit(ctx, everyone(c.size))
			return err
		}}
	}})
	for i, k := range c.nativeKinds() {
		for j, n := range []int{50, 1 << 20 / c.size} {
			callKinds = append(callKinds, callKind{needsAbsent: true, collective: true, prepare: func(c *check, absent int) call {
				return c.collective(k, shape{dtype: tensor.F32, n: n, parts: c.usualParts(i + j), root: absent, inPlace: absent == 0, native: true})
			}})
		}
	}
	if c.device() != nil {
		// This one is staged, unless the back end takes the device's memory.
		callKinds = append(callKinds, callKind{needsAbsent: true, collective: true, prepare: func(c *check, _ int) call {
			return c.collective(allReduce, shape{dtype: tensor.F32, n: 1 << 20 / c.size})
		}})
	}
	if broadcast.has(c.b) {
		callKinds = append(callKinds, callKind{collective: true, prepare: func(c *check, absent int) call {
			return c.collective(broadcast, shape{dtype: tensor.U8, n: c.trimmed(bulkBytes, 1<<20), root: (absent + 1) % c.size, native: true})
		}})
	}
	return callKinds
}

// preparedCall is a call of some kind that is ready on a group of its own.
type preparedCall struct {
	*check
	callKind
	call call
}

// prepareCalls prepares a call of each kind on a group that newGroup makes.
func (c *check) prepareCalls(absent int, newGroup func() *check) []preparedCall {
	var calls []preparedCall
	for _, callKind := range c.callKinds() {
		k := newGroup()
		calls = append(calls, preparedCall{k, callKind, callKind.prepare(k, absent)})
	}
	return calls
}

// runAll runs fn for each of the calls at once, and returns a function that waits for them all.
func (c *check) runAll(calls []preparedCall, fn func(preparedCall)) (wait func()) {
	var runs []func(*check)
	for _, p := range calls {
		runs = append(runs, func(*check) {
			fn(p)
			c.watchdog.forget(p.check)
		})
	}
	return c.start(func(c *check) { c.together(runs...) })
}

// requireLeftAlone waits for a late write to the buffers of calls that have returned.
func (c *check) requireLeftAlone(calls []preparedCall) {
	c.barrier()
	time.Sleep(settleTime)
	for _, p := range calls {
		p.requireRetiredUntouched()
	}
}

// relay does what package collective does with a failed collective, for the sake of the ranks that wait for this one.
func (p preparedCall) relay(err error) {
	if err != nil && !declined(err) && p.callKind.collective {
		p.b.Abort(aborting.cause(p.rank, err))
	}
}

// requireFailure requires that a call has failed if it had to, and then has the error that it should.
func (p preparedCall) requireFailure(err error, hadTo bool, sentinel error, text, rule string) {
	if declined(err) || err == nil && !hadTo {
		return
	}
	p.require(err != nil, rule, "it returned nil")
	if sentinel != nil {
		p.requireError(err, sentinel, text, rule)
	}
}
