package engine_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// step is one instruction of a random program.
type step struct {
	Kind      string // "run", "async", "do", "clear" or "wait"
	Uses      []use
	Fails     bool
	Always    bool
	Cancelled bool
	Wrong     bool
	Priority  int
	Pool      string
}

type use struct{ Var, Mode int }

const (
	read = iota
	write
	overwrite
	update

	modelVars = 6
)

var accessOf = [...]func(vars.Ref) vars.Access{vars.Read, vars.Write, vars.Overwrite, vars.Update}

var programs = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
	oneIn := func(n int, label string) bool { return rapid.IntRange(0, 2*n).Draw(t, label) == n }
	return step{
		Kind: rapid.SampledFrom([]string{"run", "async", "run", "run", "async", "clear", "do", "run", "wait"}).Draw(t, "kind"),
		Uses: rapid.SliceOfN(rapid.Custom(func(t *rapid.T) use {
			return use{rapid.IntRange(0, modelVars-1).Draw(t, "var"), rapid.IntRange(read, update).Draw(t, "mode")}
		}), 0, 6).Draw(t, "uses"),
		Fails: oneIn(4, "fails"), Always: oneIn(3, "always"), Cancelled: oneIn(10, "cancelled"), Wrong: oneIn(10, "wrong"),
		Priority: rapid.SampledFrom([]int{0, 0, 0, 1, -1, 2}).Draw(t, "priority"),
		Pool:     rapid.SampledFrom([]string{"", "", "", "side"}).Draw(t, "pool"),
	}
}), 20, 150)

// modes gives each variable of the step one mode.
func (s step) modes() map[int]int {
	modes := map[int]int{}
	for _, u := range s.Uses {
		switch old, named := modes[u.Var]; {
		case !named || old == u.Mode:
			modes[u.Var] = u.Mode
		case min(old, u.Mode) == read && max(old, u.Mode) == update:
			modes[u.Var] = update
		default:
			modes[u.Var] = write
		}
	}
	return modes
}

// compute is the body of step id. Its results depend on every value that it may read.
func (s step) compute(id int, values *[modelVars]uint64) {
	modes := s.modes()
	sum := uint64(id)
	for v, mode := range modes {
		if mode != overwrite {
			sum += values[v] * uint64(2*v+3)
		}
	}
	for v, mode := range modes {
		if mode != read {
			values[v] = sum*0x9e3779b97f4a7c15 + uint64(v)
		}
	}
}

// trial is all that can be seen of a program's run. Failures are named by their steps.
type trial struct {
	Values     [modelVars]uint64
	Versions   [modelVars]uint64
	Ran        []bool
	Told       [][]string // by step: what OnComplete heard, or what Do or Wait returned
	Unreported []string
	Held       [modelVars][]string
}

func names(steps ...int) (names []string) {
	slices.Sort(steps)
	for _, id := range slices.Compact(steps) {
		if id > 0 {
			names = append(names, strconv.Itoa(id))
		}
	}
	return names
}

// interpret runs a program one step at a time, straight from the rules. Steps count from 1, and 0 is no failure.
func interpret(program []step) trial {
	t := trial{Ran: make([]bool, len(program)), Told: make([][]string, len(program))}
	var held [modelVars]int
	unreported := map[int]bool{}
	for i, s := range program {
		switch s.Kind {
		case "clear":
			for _, u := range s.Uses {
				held[u.Var] = 0
				t.Versions[u.Var]++
			}
			continue
		case "wait":
			var found []int
			for _, u := range s.Uses {
				found = append(found, held[u.Var])
				delete(unreported, held[u.Var])
			}
			t.Told[i] = names(found...)
			continue
		}

		id, failure := i+1, 0
		for v, mode := range s.modes() {
			if mode != overwrite && held[v] != 0 && (failure == 0 || held[v] < failure) {
				failure = held[v]
			}
		}
		plain := s.Kind != "do"
		if plain && (s.Wrong || (s.Cancelled && failure == 0)) {
			failure = id
		}
		if t.Ran[i] = failure == 0 || (plain && s.Always && !s.Wrong); t.Ran[i] {
			if s.compute(id, &t.Values); s.Fails {
				failure = id
			}
		}
		for v, mode := range s.modes() {
			if mode != read {
				t.Versions[v]++
			}
			if mode == write || mode == overwrite || (mode == update && t.Ran[i] && s.Fails) {
				held[v] = failure
			}
		}
		if failure == id {
			unreported[id] = true
		}
		if !plain {
			delete(unreported, failure)
		}
		t.Told[i] = names(failure)
	}
	t.Unreported = names(slices.Collect(maps.Keys(unreported))...)
	for v := range held {
		t.Held[v] = names(held[v])
	}
	return t
}

// causes names the steps whose failures are joined in err.
func causes(err error) (steps []string) {
	if err == nil {
		return nil
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		steps = append(steps, line[strings.LastIndex(line, " ")+1:])
	}
	return steps
}

func execute(e *engine.Engine, program []step) trial {
	t := trial{Ran: make([]bool, len(program)), Told: make([][]string, len(program))}
	var v [modelVars]vars.Var
	for i, s := range program {
		var refs []vars.Ref
		var access []vars.Access
		for _, u := range s.Uses {
			refs, access = append(refs, &v[u.Var]), append(access, accessOf[u.Mode](&v[u.Var]))
		}
		body := func(context.Context) error {
			t.Ran[i] = true
			if s.compute(i+1, &t.Values); s.Fails {
				return fmt.Errorf("failed %d", i+1)
			}
			return nil
		}
		ctx, op := bg, ops.Op{Always: s.Always, Priority: s.Priority, Pool: s.Pool, Run: body}
		op.OnComplete = func(err error) { t.Told[i] = append(t.Told[i], causes(err)...) }
		if s.Cancelled {
			ctx = cancelled(fmt.Errorf("cancelled %d", i+1))
		}
		if s.Wrong {
			op.Invalid = fmt.Errorf("wrong %d", i+1)
		}
		switch s.Kind {
		case "clear":
			e.Clear(ctx, refs...)
		case "wait":
			t.Told[i] = causes(e.Wait(bg, refs...))
		case "do":
			t.Told[i] = causes(e.Do(bg, body, access...))
		case "async":
			op.Run, op.Async = nil, func(ctx context.Context, done callback.Done) {
				callback.Go(done, func() error { return body(ctx) })
			}
			fallthrough
		default:
			e.Push(ctx, op, access...)
		}
	}
	t.Unreported = causes(e.WaitAll(bg))
	for i := range v {
		t.Held[i], t.Versions[i] = causes(e.Wait(bg, &v[i])), v[i].Version()
	}
	return t
}

func TestRandomProgramsMatchASerialInterpreter(t *testing.T) {
	for seed := range 120 {
		program := programs.Example(seed)
		want := interpret(program)
		for _, cfg := range []engine.Config{
			{Workers: 1},
			{Workers: 2},
			{Workers: 8},
			{Workers: 3, MaxPending: 3},
			{Workers: 2, Schedule: engine.Serial},
			{Workers: 1, Schedule: engine.Shuffle, Seed: uint64(seed)},
			{Workers: 4, Schedule: engine.Shuffle, Seed: uint64(seed)},
		} {
			cfg.Pools = map[string]engine.Pool{"side": {}}
			e := start(t, cfg)
			require.Equal(t, want, execute(e, program), "seed %d, %+v", seed, cfg)
			require.NoError(t, e.Close(bg))
		}
	}
}
