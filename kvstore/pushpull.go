package kvstore

import (
	"context"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// PushPull is Push of src and then Pull into dst, which may be src. It is one op, and one request to each server of the key,
// unless dst could hold the push back or fail it, as when other ops have yet to read it. A dst on a device is written by
// an op of its own.
func (s *Store) PushPull(ctx context.Context, key string, dst, src *tensor.Tensor) {
	if recording.Of(ctx) != nil && ops.AtReplay(ctx, func(ctx context.Context) { s.PushPull(ctx, key, dst, src) }) {
		return
	}
	ctx = s.awaitCapacity(ctx)
	k := s.lockKey(key)
	defer k.callMu.Unlock()
	p := s.newPush(k, src)
	switch {
	case staging.AnyOnDevice(dst):
		// A device may fail dst, which must not fail the round. So the push takes the answer, and another op uploads it.
		inOneRequest := s.cfg.MaxStaleness == 0
		if inOneRequest {
			p.answerTo = answerToHostCopy
		}
		p.start(ctx, k)
		s.pullLocked(ctx, k, &pullCall{outs: []*tensor.Tensor{dst}, isInHostCopy: inOneRequest})
	case s.canPullWithPush(k, dst, src):
		p.answerTo, p.dst, p.keepOnFailure = answerToDst, dst, s.keepOnFailure
		p.start(ctx, k, s.pullAccess(dst))
	default:
		p.start(ctx, k)
		s.pullLocked(ctx, k, &pullCall{outs: []*tensor.Tensor{dst}})
	}
}

// canPullWithPush tells whether one op has the outcome that a push and a pull would have. The other workers wait for the
// push, so it must not wait for dst, or fail because of it.
func (s *Store) canPullWithPush(k lockedKey, dst, src *tensor.Tensor) bool {
	switch {
	case k.unknown != nil || dst == nil || src == nil || k.latest.checkFits(dst) != nil:
		return false // The pull fails at once, with an error of its own.
	case s.cfg.MaxStaleness > 0:
		return false // A pull that is held back must not hold src.
	case staging.Shifted(dst.Buffer(), src.Buffer()):
		return false // One server's answer would overwrite what another has yet to read.
	case s.keepOnFailure && k.latest.IsSplit():
		return false // One server might answer, and another fail the round.
	}
	// The push follows the key's latest push and pull in any case.
	outlook := varOf(dst).OutlookAfter((*dep.Var)(&k.roundVar), (*dep.Var)(&k.pullVar))
	switch {
	case outlook.Unusable || outlook.Readers:
		return false
	case vars.Of(dst) == vars.Of(src):
		return !outlook.Spent // The op would push a gradient that has failed.
	case outlook.Writer:
		return false
	}
	return isWhole(dst) || isSettled(dst) // A write to part of a variable fails if that holds an error.
}

// isSettled tells whether t is good, and no op has yet to write it.
func isSettled(t *tensor.Tensor) bool { return varOf(t).ReadNow(func() {}) }

func varOf(t *tensor.Tensor) *dep.Var { return (*dep.Var)(vars.Of(t)) }

// isWhole tells whether t is all that its variable guards.
func isWhole(t *tensor.Tensor) bool { return dep.Access(vars.Overwrite(t)).Mode() == dep.Overwrite }
