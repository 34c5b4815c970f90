package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/dep"
)

// record is a pending op. It fills four cache lines, of which a worker touches two for a plain op.
//
// A record has one owner at a time: its pusher until it is linked or queued, then whoever finds it ready, then
// whoever ends it, who clears every reference to users' memory and returns it to the store.
//
// Others may look at it under the push lock. They may read name, site, kind, flags and pool, which only pushers write,
// and scope. They may read the accesses while they hold mu and after Watch has returned true, because a watched
// record ends under mu.
type record struct {
	dep.Node

	run    func(ctx context.Context) error
	ctx    context.Context
	inline [inlineAccesses]dep.Access
	count  uint8 // of inline
	kind   kind
	flags  flags
	pool   uint16

	name       string
	priority   int64
	async      func(ctx context.Context, done callback.Done)
	onComplete callback.Done
	extra      *extra
	scope      atomic.Pointer[Scope]
	spill      *[]dep.Access // all the accesses, if inline is too short

	site    *site
	mu      sync.Mutex
	watches *watch
	flight  flight
}

const inlineAccesses = 4

type kind uint8

const (
	kindRun kind = iota
	kindAsync
	kindDo
	kindClear
	kindFree
)

// flags say which of a record's colder fields are in use.
type flags uint16

const (
	flagAlways flags = 1 << iota
	flagPriority
	flagGated // the record's turn goes through the serial gate or to the caller of Do
	flagWrong
	flagSpill
	flagScope
	flagOnComplete
	flagObserved
	flagWrapped // its body is timed, labelled or run alone
	flagExtra
)

// extra holds what few ops have.
type extra struct {
	wrong     error
	event     Event
	observers []*observer
	caller    *waiter // of Do, until it has been given its turn or has given up
	gaveUp    error
}

// recordOf relies on Node being the first field.
func recordOf(n *dep.Node) *record { return (*record)(unsafe.Pointer(n)) }

func (r *record) has(f flags) bool { return r.flags&f != 0 }

func (r *record) accesses() []dep.Access {
	if r.has(flagSpill) {
		return *r.spill
	}
	return r.inline[:r.count]
}

func (r *record) rank() int64 {
	if r.has(flagPriority) {
		return r.priority
	}
	return 0
}

func (r *record) more() *extra {
	if !r.has(flagExtra) {
		r.flags |= flagExtra
		r.extra = new(extra)
	}
	return r.extra
}

// refuse makes the push a wrong one. The first reason counts.
func (r *record) refuse(reason error) {
	if !r.has(flagWrong) {
		r.more().wrong = reason
		r.flags |= flagWrong
	}
}

// keptSpill is the longest list of accesses whose memory a record keeps for its next op.
const keptSpill = 16

// forget drops everything that would keep users' memory alive.
func (r *record) forget() {
	r.run, r.ctx, r.inline = nil, nil, [inlineAccesses]dep.Access{}
	if r.kind != kindAsync && !r.has(flagOnComplete|flagExtra|flagScope|flagSpill) {
		return
	}
	r.async, r.onComplete, r.extra = nil, nil, nil
	if r.has(flagScope) {
		r.scope.Store(nil)
	}
	if r.has(flagSpill) {
		if clear(*r.spill); cap(*r.spill) > keptSpill {
			r.spill = nil
		}
	}
}
