package saved

import (
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/varflow/varflow/internal/data/stepper"
)

// These are in users' checkpoints, and must not change.
const (
	residualPrefix = stepper.ReservedPrefix + "residual/"
	// escapedPrefix comes before a key that cannot be its own name, escaped as in a URL.
	escapedPrefix = stepper.ReservedPrefix + "key/"
)

// ResidualName is the name of the workers' residuals for the value with some name.
func ResidualName(name string) string { return residualPrefix + name }

// isBookkeeping tells whether a name is of something other than a key's value.
func isBookkeeping(name string) bool {
	_, isState := stepper.StateKey(name)
	return isState || name == stepper.RateName || name == stepper.LossScaleName || strings.HasPrefix(name, residualPrefix)
}

// Name returns the name of a key's value in a snapshot. That is the key, unless it would be taken for something else.
func Name(key string) string {
	if isBookkeeping(key) || strings.HasPrefix(key, escapedPrefix) {
		return escape(key)
	}
	return key
}

// NameInFile is Name that also escapes what safetensors cannot hold.
func NameInFile(key string) string {
	if key == "__metadata__" || !utf8.ValidString(key) {
		return escape(key)
	}
	return Name(key)
}

func escape(key string) string { return escapedPrefix + url.PathEscape(key) }

// Key returns the key whose value has this name, if it is that of a value.
func Key(name string) (key string, ok bool) {
	escaped, isEscaped := strings.CutPrefix(name, escapedPrefix)
	key, err := url.PathUnescape(escaped)
	if isEscaped && err == nil {
		return key, true
	}
	return name, !isBookkeeping(name)
}

// StateNames returns the names of the updater's state for the value with some name, in the order of State, given which
// names there are. If hasRemainder is set, the last is that of a [Remainder].
func StateNames(name string, exists func(name string) bool) (names []string, hasRemainder bool) {
	for exists(stepper.StateName(name, len(names))) {
		names = append(names, stepper.StateName(name, len(names)))
	}
	if !exists(stepper.RemainderName(name)) {
		return names, false
	}
	return append(names, stepper.RemainderName(name)), true
}
