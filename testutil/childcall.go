package testutil

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/varflow/varflow/collective/backend"
)

// callID names a call with Plugin.Processes in a way that is the same in the parent and in its children.
type callID struct {
	// Test is the full name of the test or the benchmark.
	Test      string
	Benchmark bool
	// Plugin tells plugins apart as far as their values allow, so that a loop over a map finds the right one in any order.
	Plugin string
	// Ordinal counts the calls that agree in all else, from 1.
	Ordinal int
}

func (id callID) String() string {
	return fmt.Sprintf("call %d for the plugin %s in %s", id.Ordinal, id.Plugin, id.Test)
}

// callCounts is kept for each run of a test, not for its name, because a child runs the test once whatever -count is.
var (
	callCountsMu sync.Mutex
	callCounts   = map[testing.TB]map[string]int{}
)

// nextCall counts a call with a prepared plugin, and returns its name.
func nextCall(t testing.TB, p *Plugin) callID {
	plugin := functionName(p.Open)
	if p.Name != "" {
		plugin = fmt.Sprintf("%q (%s)", p.Name, plugin)
	}
	callCountsMu.Lock()
	defer callCountsMu.Unlock()
	if callCounts[t] == nil {
		callCounts[t] = map[string]int{}
		t.Cleanup(func() {
			callCountsMu.Lock()
			defer callCountsMu.Unlock()
			delete(callCounts, t)
		})
	}
	callCounts[t][plugin]++
	_, isBenchmark := t.(*testing.B)
	return callID{Test: t.Name(), Benchmark: isBenchmark, Plugin: plugin, Ordinal: callCounts[t][plugin]}
}

// functionName returns "" for nil.
func functionName(open backend.Factory) string {
	return runtime.FuncForPC(reflect.ValueOf(open).Pointer()).Name()
}

// A child starts as its parent did, because it repeats whatever the test has changed since.
var (
	startArgs   = slices.Clone(os.Args)
	startDir, _ = os.Getwd()
)

// childArgs returns the arguments that lead a child to a call.
func childArgs(call callID) []string {
	levels := strings.Split(call.Test, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	pattern := strings.Join(levels, "/")
	args := []string{"-test.run=" + pattern}
	if call.Benchmark {
		args = []string{"-test.run=^$", "-test.bench=" + pattern, "-test.benchtime=1x"}
	}
	// These are the flags of the testing package that a test can see. The others pick tests, or name the parent's files.
	args = append(args,
		fmt.Sprint("-test.short=", testing.Short()),
		fmt.Sprint("-test.v=", testing.Verbose()),
		fmt.Sprint("-test.cpu=", runtime.GOMAXPROCS(0)),
		fmt.Sprint("-test.timeout=", flag.Lookup("test.timeout").Value))
	return append(args, ownArgs(flag.CommandLine, startArgs[1:])...)
}

// ownArgs returns args without the flags of the testing package. It goes by the text, because the value of a flag need
// not print as it was given.
func ownArgs(flags *flag.FlagSet, args []string) (own []string) {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") && args[0] != "-" && args[0] != "--" {
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
		words := 1
		if !hasValue && takesValue(flags.Lookup(name)) {
			words = min(2, len(args))
		}
		if !strings.HasPrefix(name, "test.") {
			own = append(own, args[:words]...)
		}
		args = args[words:]
	}
	return append(own, args...)
}

func takesValue(f *flag.Flag) bool {
	if f == nil {
		return false
	}
	boolean, ok := f.Value.(interface{ IsBoolFlag() bool })
	return !ok || !boolean.IsBoolFlag()
}
