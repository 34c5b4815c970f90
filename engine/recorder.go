package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/engine/internal/callsite"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// Record calls record, and keeps what it pushes with its ctx in place of running it. [Graph.Replay] then pushes that
// again, as often as wanted, at a fraction of the cost.
//
// Push, Clear, Replay and the calls of other packages that only push can be recorded. A wait, Do or Free cannot, and nor
// can a push with a context derived from ctx, since a replay has only the one context. Such a call does nothing but
// return an error, if it has one to return, and Record then fails even if record returns nil. Once Record has returned,
// ctx is an ordinary context. A push to another engine is recorded too, and is replayed there.
func (e *Engine) Record(ctx context.Context, record func(ctx context.Context) error) (*Graph, error) {
	if ctx == nil {
		return nil, fmt.Errorf("Record: %w", errNilContext)
	}
	if record == nil {
		return nil, errors.New("Record: nil function")
	}
	r := &recorder{Context: ctx}
	defer r.close() // in case record panics
	err := record(r)
	r.close()
	if r.refusal != nil && !errors.Is(err, r.refusal) {
		err = errors.Join(r.refusal, err)
	}
	if err != nil {
		return nil, err
	}
	return newGraph(r.calls), nil
}

// recorder is the context that Record gives to its function, and what has been pushed with it. It answers for every engine.
type recorder struct {
	context.Context

	mu      sync.Mutex
	closed  bool // Record has returned, and the rest stays as it is
	calls   []recordedCall
	refusal error // of the first call that could not be recorded
}

// recordedCall is a push, or a function that was given to AtReplay.
type recordedCall struct {
	atReplay func(ctx context.Context)

	engine *Engine
	spec   ops.Op
	kind   kind
	site   *callsite.Site
	access []vars.Access
}

var _ recording.Recorder = (*recorder)(nil)

func (r *recorder) Value(key any) any {
	switch key := key.(type) {
	case recording.Key:
		if r.isOpen() {
			return r
		}
	case frameKey:
		if r.isOpen() {
			f := *key.engine.frameOf(r.Context)
			f.recorder = r
			return &f
		}
	}
	return r.Context.Value(key)
}

func (r *recorder) isOpen() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.closed
}

func (r *recorder) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
}

// Keep is for AtReplay.
func (r *recorder) Keep(ctx context.Context, push func(ctx context.Context)) bool {
	if push == nil {
		return r.fail(errors.New("AtReplay: nil function")) != nil
	}
	return r.keep(ctx, recordedCall{atReplay: push})
}

// keepPush returns false if Record has returned, so that the push is an ordinary one.
func (r *recorder) keepPush(ctx context.Context, e *Engine, spec *ops.Op, k kind, site *callsite.Site, access []vars.Access) bool {
	return r.keep(ctx, recordedCall{engine: e, spec: *spec, kind: k, site: site, access: slices.Clone(access)})
}

func (r *recorder) keep(ctx context.Context, call recordedCall) bool {
	if !ctxkey.Same(ctx, r) {
		what := "a push"
		if call.atReplay == nil {
			what = fmt.Sprintf("op %q", call.spec.Name)
		}
		return r.fail(fmt.Errorf("%s cannot be recorded: its context is derived from Record's; give such a context to Replay", what)) != nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.calls = append(r.calls, call)
	}
	return !r.closed
}

// Forbid is for a call that does more than push.
func (r *recorder) Forbid(call string) error {
	return r.fail(fmt.Errorf("%s cannot be recorded: call it before Record, or between replays", call))
}

// fail makes Record fail, and returns err. If Record has returned, it returns nil.
func (r *recorder) fail(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil
	}
	if r.refusal == nil {
		r.refusal = err
	}
	return err
}
