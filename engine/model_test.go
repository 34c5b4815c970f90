package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/testsupport/testsize"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

func TestRandomProgramsMatchASerialInterpreter(t *testing.T) {
	for seed := range testsize.Choose(100, 200) {
		p := programs.Example(seed)
		for interpret(p).Failed > 100 { // Waits would only count the rest.
			p.Steps = p.Steps[:len(p.Steps)/2]
		}
		want := interpret(p)
		for _, cfg := range []engine.Config{
			{Workers: 1},
			{Workers: 2},
			{Workers: 8},
			{Workers: 3, MaxPending: 3},
			{Workers: 3, MaxPendingBytes: 3},
			{Workers: 2, Schedule: engine.Serial},
			{Workers: 1, Schedule: engine.Shuffle, Seed: uint64(seed)},
			{Workers: 4, Schedule: engine.Shuffle, Seed: uint64(seed)},
		} {
			cfg.Pools = map[string]engine.Pool{"side": {}}
			e := start(t, cfg)
			require.Equal(t, want, execute(t, e, p), "seed %d, %+v", seed, cfg)
			require.NoError(t, e.Close(bg))
		}
	}
}

func TestReplaysAreTracedAsPushesAre(t *testing.T) {
	observe := func(p program, record bool) (events []engine.Event) {
		e := start(t, engine.Config{Workers: 3, Pools: map[string]engine.Pool{"side": {}}})
		var mu sync.Mutex
		e.Observe(func(ev engine.Event) {
			mu.Lock()
			defer mu.Unlock()
			events = append(events, engine.Event{
				ID: ev.ID, Name: ev.Name, After: ev.After, Priority: ev.Priority, Async: ev.Async, Outcome: ev.Outcome,
			})
		})
		x := newExecutor(t, e, p)
		if !record {
			x.replay = x.pushGraph
		}
		x.run()
		slices.SortFunc(events, func(a, b engine.Event) int { return int(a.ID) - int(b.ID) })
		return events
	}
	for seed := range 30 {
		p := programs.Example(seed)
		require.Equal(t, observe(p, false), observe(p, true), "seed %d", seed)
	}
}

// executor runs a program on an engine.
type executor struct {
	program
	trial
	engine  *engine.Engine
	vars    [modelVars]vars.Var
	stamps  [modelVars]dep.Stamp
	replay  func(ctx context.Context, graph int)
	heardMu sync.Mutex
}

// callKey gives a recorded op the index of the step that replays it.
type callKey struct{}

func execute(t *testing.T, e *engine.Engine, p program) trial { return newExecutor(t, e, p).run() }

func newExecutor(t *testing.T, e *engine.Engine, p program) *executor {
	x := &executor{program: p, trial: newTrial(p), engine: e}
	var graphs []*engine.Graph
	for graph := range p.Graphs {
		graphs = append(graphs, record(t, e, func(ctx context.Context) { x.pushGraph(ctx, graph) }))
	}
	x.replay = func(ctx context.Context, graph int) { graphs[graph].Replay(ctx) }
	for i := range x.vars { // Only a variable that an engine knows can be spent.
		require.NoError(t, e.Wait(bg, &x.vars[i]))
	}
	return x
}

func (x *executor) run() trial {
	e := x.engine
	inScope, scope := e.Scope(bg)
	for call, s := range x.Steps {
		ctx := inScope
		if s.Cancelled {
			var cancel context.CancelCauseFunc
			ctx, cancel = context.WithCancelCause(ctx)
			cancel(fmt.Errorf("cancelled in call %d", call))
		}
		at := func(context.Context) place { return place{call: call} }
		switch s.Kind {
		case "wait":
			x.Returned[call] = lines(e.Wait(bg, x.refs(s)...))
		case "spend":
			x.Returned[call] = x.spend(s)
		case "do":
			x.Returned[call] = lines(e.Do(inScope, x.body(s, at), x.accesses(s)...))
		case "replay":
			x.replay(context.WithValue(ctx, callKey{}, call), s.Graph)
		default:
			x.push(ctx, stepName(call), s, at)
		}
	}
	x.Unreported = lines(e.WaitAll(bg))
	x.InScope = lines(scope.Wait(bg))
	for i := range x.vars {
		x.Held[i], x.Versions[i] = lines(e.Wait(bg, &x.vars[i])), x.vars[i].Version()
	}
	stats := e.Stats()
	x.Pushed, x.Run, x.Failed, x.Skipped = stats.Pushed, stats.Run, stats.Failed, stats.Skipped
	return x.trial
}

func (x *executor) pushGraph(ctx context.Context, graph int) {
	for position, s := range x.Graphs[graph] {
		push := func(ctx context.Context) {
			at := func(ctx context.Context) place { return place{ctx.Value(callKey{}).(int), position} }
			x.push(ctx, recordedName(graph, position), s, at)
		}
		if !s.AtReplay || !ops.AtReplay(ctx, push) {
			push(ctx)
		}
	}
}

func (x *executor) push(ctx context.Context, name string, s step, at func(context.Context) place) {
	if s.Kind == "clear" {
		x.engine.Clear(ctx, x.refs(s)...)
		return
	}
	body := x.body(s, at)
	op := ops.Op{Name: name, Always: s.Always, Priority: s.Priority, Pool: s.Pool, Run: body}
	if s.Kind == "async" {
		op.Run, op.Bytes = nil, int64(len(s.Uses))
		op.Async = func(ctx context.Context, done callback.Done) { callback.Go(done, func() error { return body(ctx) }) }
	}
	if s.Wrong {
		op.Invalid = errors.New("wrong")
	}
	if s.Listens {
		op.OnComplete = func(err error) {
			x.heardMu.Lock()
			defer x.heardMu.Unlock()
			x.Heard[name] = append(x.Heard[name], fmt.Sprint(lines(err)))
			slices.Sort(x.Heard[name])
		}
	}
	x.engine.Push(ctx, op, x.accesses(s)...)
}

func (x *executor) body(s step, at func(context.Context) place) func(context.Context) error {
	return func(ctx context.Context) error {
		here := at(ctx)
		x.Ran[here.call][here.position] = true
		s.compute(here, &x.Values)
		if s.Fails {
			return fmt.Errorf("failed in call %d", here.call)
		}
		return nil
	}
}

func (x *executor) spend(s step) (written []string) {
	for _, u := range s.Uses {
		v := (*dep.Var)(&x.vars[u.Var])
		stamp := v.LastWrite()
		if stamp != x.stamps[u.Var] {
			written = append(written, fmt.Sprint(u.Var))
		}
		x.stamps[u.Var] = stamp
		v.Spend(stamp)
	}
	return written
}

func (x *executor) refs(s step) (refs []vars.Ref) {
	for _, u := range s.Uses {
		refs = append(refs, &x.vars[u.Var])
	}
	return refs
}

func (x *executor) accesses(s step) (accesses []vars.Access) {
	accessOf := [...]func(vars.Ref) vars.Access{read: vars.Read, write: vars.Write, overwrite: vars.Overwrite, update: vars.Update}
	for _, u := range s.Uses {
		accesses = append(accesses, accessOf[u.Mode](&x.vars[u.Var]))
	}
	return accesses
}

func lines(err error) []string {
	if err == nil {
		return nil
	}
	return strings.Split(err.Error(), "\n")
}
