package engine_test

import (
	"fmt"

	"pgregory.net/rapid"
)

// program is random work for an engine: graphs to record, and then steps, some of which replay those.
type program struct {
	Graphs [][]step
	Steps  []step
}

// step is one call. A graph has only the kinds "run", "async" and "clear".
type step struct {
	Kind      string // or "do", "wait", "replay", or "spend", which is what an optimizer does to a gradient
	Uses      []use
	Fails     bool
	Always    bool
	Listens   bool // it has an OnComplete
	Cancelled bool // in a graph, that of the replay counts
	Wrong     bool
	Priority  int
	Pool      string
	AtReplay  bool // it is pushed through ops.AtReplay
	Graph     int  // the one to replay
}

type use struct{ Var, Mode int }

const (
	read = iota
	write
	overwrite
	update

	modelVars   = 8
	modelGraphs = 3
)

// programs come in two styles. The engine has short ways for ops with no option, which a busy program would seldom take.
var programs = rapid.Custom(func(t *rapid.T) program {
	rarity := rapid.SampledFrom([]int{1, 8}).Draw(t, "rarity")
	recordable := []string{"run", "run", "async", "run", "run", "clear", "run"}
	all := append([]string{"replay", "do", "replay", "wait", "spend"}, recordable...)
	return program{
		Graphs: rapid.SliceOfN(rapid.SliceOfN(steps(recordable, 2*rarity), 1, 40), modelGraphs, modelGraphs).Draw(t, "graphs"),
		Steps:  rapid.SliceOfN(steps(all, rarity), 20, 120).Draw(t, "steps"),
	}
})

func steps(kinds []string, rarity int) *rapid.Generator[step] {
	uses := rapid.Custom(func(t *rapid.T) use {
		return use{rapid.IntRange(0, modelVars-1).Draw(t, "var"), rapid.IntRange(read, update).Draw(t, "mode")}
	})
	return rapid.Custom(func(t *rapid.T) step {
		// rapid favours the ends of a range, so the middle is rare.
		oneIn := func(n int, label string) bool { return rapid.IntRange(0, 2*n*rarity).Draw(t, label) == n*rarity }
		s := step{
			Kind:  rapid.SampledFrom(kinds).Draw(t, "kind"),
			Uses:  rapid.SliceOfN(uses, 0, 6).Draw(t, "uses"),
			Graph: rapid.IntRange(0, modelGraphs-1).Draw(t, "graph"),
			Fails: oneIn(2, "fails"), Always: oneIn(2, "always"), Listens: oneIn(1, "listens"),
			Cancelled: oneIn(8, "cancelled"), Wrong: oneIn(10, "wrong"), AtReplay: oneIn(4, "at replay"),
		}
		if oneIn(1, "ranked") {
			s.Priority = rapid.SampledFrom([]int{1, -1, 2}).Draw(t, "priority")
		}
		if oneIn(2, "elsewhere") {
			s.Pool = "side"
		}
		return s
	})
}

// stepName and recordedName are the names of ops.
func stepName(call int) string { return fmt.Sprint("step ", call) }

func recordedName(graph, position int) string { return fmt.Sprintf("graph %d, op %d", graph, position) }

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

// place is one run of an op: the index of a step, and if that is a replay, a position in its graph.
type place struct{ call, position int }

// compute is the body of an op. Its results depend on its place and on every value that it may read.
func (s step) compute(at place, values *[modelVars]uint64) {
	modes := s.modes()
	sum := uint64(at.call<<8 + at.position)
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

// trial is all that can be seen of a program's run. An error is given as its lines.
type trial struct {
	Values     [modelVars]uint64
	Versions   [modelVars]uint64
	Held       [modelVars][]string
	Ran        [][]bool            // by place
	Returned   [][]string          // by step: the error of a Do or a Wait, or the variables that a spend found written
	Heard      map[string][]string // by the name of an op: what its OnComplete heard, sorted
	Unreported []string
	InScope    []string

	Pushed, Run, Failed, Skipped uint64
}

func newTrial(p program) trial {
	t := trial{Returned: make([][]string, len(p.Steps)), Heard: map[string][]string{}}
	for _, s := range p.Steps {
		t.Ran = append(t.Ran, make([]bool, len(p.Graphs[s.Graph])))
	}
	return t
}
