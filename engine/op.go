package engine

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine/internal/callsite"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/ops"
)

// op is what is to be done, in the form that workers read. It holds nothing of any one run, so all replays of a
// recording share theirs. The op of a Push lies next to its only task.
type op struct {
	run    func(ctx context.Context) error
	inline [inlineAccesses]dep.Access
	count  uint8 // of inline
	kind   kind
	flags  opFlags
	pool   uint16
	*opDetails
}

const inlineAccesses = 4

// opDetails is the part of an op that a worker does not read for a simple op that succeeds.
type opDetails struct {
	name       string
	priority   int64
	async      func(ctx context.Context, done callback.Done)
	onComplete callback.Done
	rare       *opRare
}

// opRare is the part that few ops have at all.
type opRare struct {
	accesses []dep.Access // all of them, if inline is too short
	wrong    error
	site     *callsite.Site
}

type kind uint8

const (
	kindRun kind = iota
	kindAsync
	kindLean // of leanop.Push; an op that is defined with it is of kindAsync, and has opOnFailure
	kindDo
	kindClear
	kindFree
)

// isCleanup tells whether ops of this kind ignore failures, cancellation and Close, and go ahead of all others.
func (k kind) isCleanup() bool { return k >= kindClear }

// opFlags say which of an op's details are in use. The others may be left over from an earlier op in the same memory.
type opFlags uint8

const (
	opAlways opFlags = 1 << iota
	opPriority
	opOnComplete
	opOnFailure // onComplete hears only of a failure
	opManyAccesses
	opWrong
	opSite
)

// Users' priorities above mergedPriority move down by one, so that a cleanup's is higher than math.MaxInt. That makes two
// neighbours equal, so they are two that nobody would choose.
const mergedPriority = math.MaxInt64 / 7 * 5

// kindOf returns the kind of an op that a user pushes, and makes it invalid unless it has exactly one body.
func kindOf(spec *ops.Op) kind {
	switch {
	case spec.Invalid != nil:
	case spec.Run == nil && spec.Async == nil:
		spec.Invalid = errNoBody
	case spec.Run == nil:
		return kindAsync
	case spec.Async != nil:
		spec.Invalid = errTwoBodies
	}
	return kindRun
}

// define sets all of o but its accesses. site may be nil.
func (o *op) define(spec *ops.Op, k kind, site *callsite.Site, poolByName map[string]uint16) {
	o.name, o.run, o.kind, o.flags, o.pool = spec.Name, spec.Run, k, 0, 0
	if spec.Invalid != nil {
		o.markWrong(spec.Invalid)
	}
	if spec.Pool != "" {
		var known bool
		if o.pool, known = poolByName[spec.Pool]; !known {
			o.markWrong(fmt.Errorf("unknown pool %q", spec.Pool))
		}
	}
	if spec.Bytes < 0 {
		o.markWrong(fmt.Errorf("the op states %d bytes: want 0 or more", spec.Bytes))
	}
	if spec.Always {
		o.flags |= opAlways
	}
	o.priority = int64(spec.Priority)
	if o.kind.isCleanup() {
		o.priority = math.MaxInt64
	} else if o.priority > mergedPriority {
		o.priority--
	}
	if o.priority != 0 {
		o.flags |= opPriority
	}
	if spec.OnComplete != nil {
		o.onComplete = spec.OnComplete
		o.flags |= opOnComplete
	}
	if k == kindLean {
		o.kind = kindAsync
		o.flags = o.flags&^opOnComplete | opOnFailure
	}
	if o.kind == kindAsync {
		o.async = spec.Async
	}
	if site != nil {
		o.needRare().site = site
		o.flags |= opSite
	}
}

func (o *op) has(f opFlags) bool { return o.flags&f != 0 }

func (o *op) needRare() *opRare {
	if o.rare == nil {
		o.rare = new(opRare)
	}
	return o.rare
}

// markWrong makes the op a wrong push. The first reason counts.
func (o *op) markWrong(reason error) {
	if !o.has(opWrong) {
		o.needRare().wrong = reason
		o.flags |= opWrong
	}
}

// roomForAccesses returns an empty list with room for n accesses, to be filled and passed to setAccesses.
func (o *op) roomForAccesses(n int) []dep.Access {
	if n <= inlineAccesses {
		return o.inline[:0]
	}
	o.flags |= opManyAccesses
	if cap(o.needRare().accesses) < n {
		o.rare.accesses = make([]dep.Access, 0, n)
	}
	return o.rare.accesses[:0]
}

func (o *op) setAccesses(list []dep.Access) {
	if o.has(opManyAccesses) {
		o.rare.accesses = list
	} else {
		o.count = uint8(len(list))
	}
}

// accesses names each of the op's variables once.
func (o *op) accesses() []dep.Access {
	if o.has(opManyAccesses) {
		return o.rare.accesses
	}
	return o.inline[:o.count]
}

// effectivePriority is priority, which is left unread for an op that has none.
func (o *op) effectivePriority() int64 {
	if o.has(opPriority) {
		return o.priority
	}
	return 0
}

// pushedPriority is the priority that the op was given.
func (o *op) pushedPriority() int64 {
	switch priority := o.effectivePriority(); {
	case o.kind.isCleanup():
		return 0
	case priority > mergedPriority:
		return priority + 1
	default:
		return priority
	}
}

// site returns the place of the push, which is nil unless the engine is in checked mode.
func (o *op) site() *callsite.Site {
	if o.has(opSite) {
		return o.rare.site
	}
	return nil
}

// clone returns a copy whose accesses can be changed.
func (o *op) clone() *op {
	c := *o
	if o.has(opManyAccesses) {
		details, rare := *o.opDetails, *o.rare
		rare.accesses = slices.Clone(rare.accesses)
		details.rare = &rare
		c.opDetails = &details
	}
	return &c
}

// keptAccesses is the longest list of accesses whose memory is kept for the next op.
const keptAccesses = 16

// forget drops everything that would keep users' memory alive.
func (o *op) forget() {
	o.run, o.inline = nil, [inlineAccesses]dep.Access{}
	if o.kind != kindAsync && !o.has(opOnComplete|opManyAccesses|opWrong) {
		return
	}
	o.async, o.onComplete = nil, nil
	if o.has(opWrong) {
		o.rare.wrong = nil
	}
	if o.has(opManyAccesses) {
		clear(o.rare.accesses)
		if cap(o.rare.accesses) > keptAccesses {
			o.rare.accesses = nil
		}
	}
}
