package testutil

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap/zaptest"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/testutil/internal/snapshot"
)

// Shuffle finds an access that an op has not declared. It runs program once in push order, and then under that many
// seeded shuffles of the ready ops, each time on a new engine with one worker. The test fails, with the seed and the
// place of the first difference, if a result or an error differs. It also fails if runs is less than 1.
//
// program pushes its ops, and returns a function that gives the result once they have all ended.
//
// Results are compared through pointers, interfaces, slices, maps and unexported fields, and may have cycles:
//
//   - All NaNs are the same, and -0 is not 0.
//   - A tensor is its dtype, shape and data, on the host or on a device, which must still be open. Runs may use the same
//     tensors and slices. A device tensor that has been freed, or is Empty and has never been used, has no data.
//   - An error is its text and its fields, without any stack. The failures of ops that a wait has joined may come in any
//     order, as they do when independent ops push them. Keep an error that joins over 100 out of the result in that case,
//     since it lists only the first.
//   - Variables, engines, groups, sessions, stores, devices, their queues and kernels, contexts, loggers, locks, functions
//     and channels count only as nil or not.
//   - A struct to which the results of all runs point, such as a model that each run resets, is compared as each run left
//     it. A field of it that differs even between two runs in push order, such as an allocator's count, is left out, and
//     the test's log names it. So reset all that should be compared.
func Shuffle[T any](t testing.TB, runs int, program func(ctx context.Context, e *engine.Engine) (result func() T)) {
	t.Helper()
	if err := shuffle(t, runs, program); err != nil {
		t.Errorf("%v", err)
	}
}

func shuffle[T any](t testing.TB, runs int, program func(context.Context, *engine.Engine) func() T) error {
	t.Helper()
	if runs < 1 {
		return fmt.Errorf("%d shuffled runs would compare nothing: want at least one", runs)
	}
	want, err := runProgram(t, engine.Serial, 0, program)
	if err != nil {
		return err
	}
	for seed := range uint64(runs) {
		got, err := runProgram(t, engine.Shuffle, seed, program)
		if err != nil {
			return err
		}
		if want.compare(got) == nil {
			continue
		}
		// The order is to blame only if the program repeats itself without a shuffle.
		again, err := runProgram(t, engine.Serial, 0, program)
		if err != nil {
			return err
		}
		if fields := snapshot.LeaveOutCarriedState(want.result, again.result); len(fields) > 0 {
			t.Logf("Shuffle does not compare what all runs share and none resets: %s", strings.Join(fields, ", "))
		}
		if unshuffled := want.compare(again); unshuffled != nil {
			return fmt.Errorf("two runs in push order differ, so the program depends on more than its ops, such as the time or an earlier run\n%s",
				describeDifference(unshuffled, "at first:", "later:"))
		}
		difference := want.compare(got)
		if difference == nil {
			continue // Only what has just been left out differed.
		}
		return fmt.Errorf("some op uses what it does not declare: repeat it with engine.Config{Workers: 1, Schedule: engine.Shuffle, Seed: %d}\n%s",
			seed, describeDifference(difference, "in push order:", "shuffled:"))
	}
	return nil
}

// programOutcome is what one run of a program has come to.
type programOutcome struct {
	result *snapshot.Value
	// failures are those that no wait has returned, sorted.
	failures string
}

func runProgram[T any](t testing.TB, schedule engine.Schedule, seed uint64, program func(context.Context, *engine.Engine) func() T) (programOutcome, error) {
	e, err := engine.New(engine.Config{Workers: 1, Schedule: schedule, Seed: seed, Logger: zaptest.NewLogger(t)})
	if err != nil {
		return programOutcome{}, err
	}
	defer e.Close(t.Context())
	var all failureLog
	defer e.Observe(all.add)()
	result := program(t.Context(), e)
	outcome := programOutcome{failures: "none"}
	if err := closeEngine(e); err != nil {
		outcome.failures = fmt.Sprintf("%q", all.describe(err))
	}
	if result == nil {
		return programOutcome{}, errors.New("the program has returned nil: want a function that gives its result")
	}
	outcome.result, err = snapshot.Take(result())
	return outcome, err
}

// failureLog has the text of every failure of a run.
type failureLog struct {
	textsMu sync.Mutex
	texts   []string
}

func (l *failureLog) add(event engine.Event) {
	if event.Err == nil {
		return
	}
	l.textsMu.Lock()
	defer l.textsMu.Unlock()
	l.texts = append(l.texts, snapshot.ErrorText(event.Err))
}

// unlistedFailures matches the end of an engine's error that has no room for all failures.
var unlistedFailures = regexp.MustCompile(`\n\d+ more ops failed$`)

// describe returns a text for the error of Close that does not depend on the order of the pushes. Which failures a long list
// leaves out does, so the log stands in for such a list.
func (l *failureLog) describe(err error) string {
	if !unlistedFailures.MatchString(err.Error()) {
		return snapshot.ErrorText(err)
	}
	l.textsMu.Lock()
	defer l.textsMu.Unlock()
	slices.Sort(l.texts)
	return strings.Join(l.texts, "\n")
}

// compare looks at the failures first, because they explain a wrong result better than it does them.
func (o programOutcome) compare(other programOutcome) *snapshot.Difference {
	if o.failures != other.failures {
		return &snapshot.Difference{Path: "the failures", A: o.failures, B: other.failures}
	}
	difference := snapshot.Compare(o.result, other.result)
	if difference != nil {
		difference.Path = "result" + difference.Path
	}
	return difference
}

func describeDifference(d *snapshot.Difference, labelA, labelB string) string {
	a, b := []rune(d.A), []rune(d.B)
	common := 0
	for common < min(len(a), len(b)) && a[common] == b[common] {
		common++
	}
	return fmt.Sprintf("the first difference is in %s\n%-14s %s\n%-14s %s", d.Path, labelA, excerpt(a, common), labelB, excerpt(b, common))
}

// excerpt returns what a text has around a position.
func excerpt(text []rune, position int) string {
	const reach = 150
	from, to := max(position-reach, 0), min(position+reach, len(text))
	shown := string(text[from:to])
	if from > 0 {
		shown = "..." + shown
	}
	if to < len(text) {
		shown += "..."
	}
	return shown
}
