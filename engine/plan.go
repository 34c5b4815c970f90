package engine

import (
	"math"
	"slices"
	"sync"
	"weak"

	"github.com/varflow/varflow/internal/sched/dep"
)

// keptReplays is how many spare replays a small plan keeps while its engine is idle.
const keptReplays = 2

// plan is a segment of a recording, compiled: pushes to one engine with no AtReplay between them.
// But for its spare replays, it never changes.
type plan struct {
	engine *Engine
	calls  []recordedCall
	bytes  int64 // what its ops take of the budget

	// These are nil if an op is wrong or takes from the budget, and the plan is then always pushed op by op.
	ops   []op // by their indices in order
	order *dep.Plan

	self  weak.Pointer[plan]
	noted bool // by the reclaimer, under the push lock

	mu      sync.Mutex
	spare   []*replay
	running int
	peak    int // of running, since dropUnused
}

func newPlan(e *Engine, calls []recordedCall) *plan {
	p := &plan{engine: e, calls: calls}
	p.self = weak.Make(p)
	for i := range calls {
		p.bytes += min(e.limits.countedBytes(&calls[i].spec), math.MaxInt64-p.bytes)
	}
	if p.bytes == 0 {
		p.compile()
	}
	return p
}

func (p *plan) compile() {
	recorded := make([]op, len(p.calls))
	details := make([]opDetails, len(p.calls))
	toOrder := make([]dep.PlanOp, len(p.calls))
	for i := range p.calls {
		call, o := &p.calls[i], &recorded[i]
		o.opDetails = &details[i]
		o.define(&call.spec, call.kind, call.site, p.engine.poolByName)
		list := o.roomForAccesses(len(call.access))
		for _, a := range call.access {
			list = append(list, dep.Access(a).Plain())
		}
		if o.has(opWrong) || slices.Contains(list, dep.Access{}) {
			return
		}
		o.setAccesses(dep.Merge(list))
		toOrder[i] = dep.PlanOp{Accesses: o.accesses(), IsClear: o.kind == kindClear}
	}
	p.order = dep.Compile(toOrder)
	p.ops = make([]op, len(recorded))
	for index := range p.ops {
		p.ops[index] = recorded[p.order.Position(int32(index))]
	}
}

// take returns a replay that is not under way. It must be given back with put.
func (p *plan) take() *replay {
	p.mu.Lock()
	p.running++
	p.peak = max(p.peak, p.running)
	last := len(p.spare) - 1
	if last < 0 {
		p.mu.Unlock()
		return newReplay(p)
	}
	defer p.mu.Unlock()
	r := p.spare[last]
	p.spare = p.spare[:last]
	return r
}

func (p *plan) put(r *replay) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running--
	p.spare = append(p.spare, r)
}

// dropUnused drops spare replays if there are far more than have been needed since the last call.
func (p *plan) dropUnused() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if keep := max(keptReplays, p.peak); len(p.spare) > surplusFactor*keep {
		p.spare = slices.Clone(p.spare[:keep])
	}
	p.peak = p.running
}

// trim drops the spare replays that only a burst needs, but never the last, and tells whether more may come back later.
func (p *plan) trim() (running bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	keep := min(len(p.spare), keptReplays, max(1, keptTasks/len(p.ops)))
	p.spare = slices.Clone(p.spare[:keep])
	return p.running > 0
}
