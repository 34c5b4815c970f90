package agree

import (
	"slices"
	"strings"
)

// InternalMark begins the names that varflow uses for itself. Users do not see it.
const InternalMark = "\x00"

// ShownName returns a name as errors, logs and traces give it.
func ShownName(name string) string { return strings.TrimPrefix(name, InternalMark) }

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
