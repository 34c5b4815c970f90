package kvstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/anomaly"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Pull pushes an op that overwrites each of outs with the value of key, as of this worker's latest push.
func (s *Store) Pull(ctx context.Context, key string, outs ...*tensor.Tensor) {
	kept := slices.Clone(outs)
	if recording.Of(ctx) != nil && ops.AtReplay(ctx, func(ctx context.Context) { s.Pull(ctx, key, kept...) }) {
		return
	}
	ctx = s.awaitCapacity(ctx)
	k := s.lockKey(key)
	defer k.callMu.Unlock()
	s.pullLocked(ctx, k, &pullCall{outs: kept})
}

// pullCall fetches all of a key.
type pullCall struct {
	call
	clock int // the worker's pushes to the key before it
	outs  []*tensor.Tensor
	// isInHostCopy says that the push just before it has left the value in the host copy, so that it needs no request.
	isInHostCopy bool
}

func (s *Store) pullLocked(ctx context.Context, k lockedKey, p *pullCall) {
	p.clock = k.latest.clock
	p.begin(s, k)
	p.invalid = cmp.Or(p.invalid, p.entry.checkFits(p.outs...))
	p.keepOnFailure = s.keepOnFailure
	p.submitOp(ctx, p, k.callNameLocked(verbPull), prepareAtOnce, s.pullAccesses(k, p.outs...))
}

// pullAccesses returns those of an op that pulls into outs.
func (s *Store) pullAccesses(k lockedKey, outs ...*tensor.Tensor) []vars.Access {
	access := make([]vars.Access, 0, len(outs)+5)
	for _, out := range outs {
		access = append(access, s.pullAccess(out))
	}
	return append(access, vars.Read(&k.initVar), vars.Read(&k.roundVar), vars.Overwrite(&k.pullVar))
}

func (s *Store) pullAccess(out *tensor.Tensor) vars.Access {
	a := dep.Access(vars.Overwrite(out))
	// If only some workers failed a pull for an anomaly, they would skip a step that the others take.
	if n := s.negotiation; anomaly.InUse() && n != nil && !n.AllDetectAnomalies() {
		a = a.Plain()
	}
	switch {
	case !s.keepOnFailure || out == nil:
		return vars.Access(a)
	case a.Mode() == dep.Overwrite: // It is Write for a slice.
		return vars.Access(a.WithMode(dep.Replace))
	}
	return vars.Access(a.WithMode(dep.Update))
}

func (p *pullCall) prepare() (agree.Offer, error) { return agree.Offer{}, nil }

func (p *pullCall) proceed(agreement) {
	switch {
	case len(p.outs) == 0:
		p.end(nil)
	case p.isInHostCopy:
		p.uploadHostCopy(nil)
	case staging.AnyOnDevice(p.outs...):
		// These are not the call's own requests, since their answers do not go to outs, and so do not count as written.
		p.core.send(p.requestsInto(p.entry.ensureHostCopy()), p.uploadHostCopy)
	default:
		p.requests = p.requestsInto(p.outs[0].Buffer())
		p.core.send(p.requests, p.copyToOthers)
	}
}

func (p *pullCall) requestsInto(value tensor.Buffer) []mesh.Outgoing {
	ask := &protocol.Pull{Key: p.entry.key.name, Clock: p.clock}
	requests := p.entry.newRequests(p.priority)
	for i, sh := range p.entry.shares {
		requests[i].Ask, requests[i].Answer = ask, sh.Of(value).Bytes()
	}
	return requests
}

// uploadHostCopy ends a pull whose answers have gone to the host copy.
func (p *pullCall) uploadHostCopy(err error) {
	if err != nil {
		p.end(err)
		return
	}
	p.uploadAndEnd(p.outs, func(ctx context.Context) error {
		for _, out := range p.outs {
			if err := staging.Copy(ctx, out.Buffer(), p.entry.hostCopy); err != nil {
				return err
			}
		}
		return nil
	})
}

// copyToOthers ends a pull whose answers have gone to the first of its tensors.
func (p *pullCall) copyToOthers(err error) {
	if err != nil || len(p.outs) == 1 {
		p.end(err)
		return
	}
	withoutBlocking(p.entry.bytes*len(p.outs), func() {
		for _, out := range p.outs[1:] {
			copy(out.Buffer().Bytes(), p.outs[0].Buffer().Bytes())
		}
		p.end(nil)
	})
}
