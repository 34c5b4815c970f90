package agree

import (
	"slices"
	"strings"
)

// InternalMark begins the names that varflow uses for itself. Users do not see it.
const InternalMark = "\x00"

// ShownName returns a name as errors, logs and traces give it.
func ShownName(name string) string { return strings.TrimPrefix(name, InternalMark) }

// SettingsPrefix begins the name of the use by which a horovod.Optimizer compares the ranks' settings at each step. The rest is
// the name of its first parameter.
const SettingsPrefix = InternalMark + "settings "

// OptimizerStep takes the place of SettingsPrefix in a status and in a flight record, whose readers have made no such call.
const OptimizerStep = "the optimizer's step of "

// plainName is ShownName for a status and for a flight record.
func plainName(name string) string {
	if parameter, ok := strings.CutPrefix(name, SettingsPrefix); ok {
		return OptimizerStep + parameter
	}
	return ShownName(name)
}

// listedNames bounds the length of a warning or an error.
const listedNames = 20

// shownNames returns the first few of some names, for a user to read.
func shownNames(names []string) []string {
	shown := make([]string, len(names))
	for i, name := range names {
		shown[i] = ShownName(name)
	}
	slices.Sort(shown)
	shown = slices.Compact(shown)
	return shown[:min(len(shown), listedNames)]
}
