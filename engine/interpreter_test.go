package engine_test

import (
	"fmt"
	"maps"
	"slices"
)

// interpreter runs a program one op at a time, straight from the rules of docs/engine.md.
// It knows a failure by its number, which counts from 1 in push order, and 0 is none.
type interpreter struct {
	trial
	failures   []string
	held       [modelVars]int
	unreported map[int]bool
	spent      [modelVars]bool
	written    [modelVars]bool // since the last spend
}

func interpret(p program) trial {
	in := interpreter{trial: newTrial(p), unreported: map[int]bool{}}
	for call, s := range p.Steps {
		switch s.Kind {
		case "wait":
			in.Returned[call] = in.wait(s)
		case "spend":
			in.Returned[call] = in.spend(s)
		case "do":
			failure := in.run("do", place{call: call}, step{Uses: s.Uses, Fails: s.Fails})
			delete(in.unreported, failure)
			in.Returned[call] = in.lines(failure)
		case "replay":
			for position, recorded := range p.Graphs[s.Graph] {
				recorded.Cancelled = s.Cancelled
				in.push(recordedName(s.Graph, position), place{call, position}, recorded)
			}
		default:
			in.push(stepName(call), place{call: call}, s)
		}
	}
	for v, failure := range in.held {
		in.Held[v] = in.lines(failure)
	}
	in.Unreported = in.lines(slices.Collect(maps.Keys(in.unreported))...)
	in.InScope = in.failures
	return in.trial
}

func (in *interpreter) lines(failures ...int) (lines []string) {
	slices.Sort(failures)
	for _, failure := range slices.Compact(failures) {
		if failure > 0 {
			lines = append(lines, in.failures[failure-1])
		}
	}
	return lines
}

func (in *interpreter) wait(s step) []string {
	var found []int
	for _, u := range s.Uses {
		found = append(found, in.held[u.Var])
		delete(in.unreported, in.held[u.Var])
	}
	return in.lines(found...)
}

func (in *interpreter) spend(s step) (written []string) {
	for _, u := range s.Uses {
		if in.written[u.Var] {
			written = append(written, fmt.Sprint(u.Var))
		}
		in.written[u.Var], in.spent[u.Var] = false, true
	}
	return written
}

func (in *interpreter) push(name string, at place, s step) {
	if s.Kind == "clear" {
		for _, u := range s.Uses {
			in.held[u.Var], in.spent[u.Var] = 0, false
			in.Versions[u.Var]++
			in.Pushed++
			in.Run++
		}
		return
	}
	failure := in.run(name, at, s)
	if s.Listens {
		in.Heard[name] = append(in.Heard[name], fmt.Sprint(in.lines(failure)))
		slices.Sort(in.Heard[name])
	}
}

// run returns the failure with which an op ends.
func (in *interpreter) run(name string, at place, s step) (failure int) {
	modes := s.modes()
	for v, mode := range modes {
		if mode != read && in.spent[v] {
			modes[v], in.spent[v] = overwrite, false
		}
		if held := in.held[v]; modes[v] != overwrite && held != 0 && (failure == 0 || held < failure) {
			failure = held
		}
	}
	runs := !s.Wrong && (s.Always || (failure == 0 && !s.Cancelled))
	if runs {
		in.Ran[at.call][at.position] = true
		s.compute(at, &in.Values)
	}

	in.Pushed++
	switch {
	case s.Wrong:
		failure = in.fail(name, "wrong")
	case runs && s.Fails:
		failure = in.fail(name, fmt.Sprint("failed in call ", at.call))
		in.Run++
	case failure != 0:
		in.Skipped++
	case s.Cancelled:
		failure = in.fail(name, fmt.Sprint("cancelled in call ", at.call))
	default:
		in.Run++
	}

	for v, mode := range modes {
		if mode != read {
			in.Versions[v]++
			in.written[v] = true
		}
		if mode == write || mode == overwrite || (mode == update && runs && s.Fails) {
			in.held[v] = failure
		}
	}
	return failure
}

func (in *interpreter) fail(name, cause string) (failure int) {
	in.Failed++
	in.failures = append(in.failures, fmt.Sprintf("op %q: %s", name, cause))
	in.unreported[len(in.failures)] = true
	return len(in.failures)
}
