package blame

import (
	"errors"
	"slices"
	"strings"
)

// RuleNoHang is broken on a rank that waits for one that has failed.
const RuleNoHang = "no call hangs"

// RuleNoPanic is broken by a panic that the kit has recovered from.
const RuleNoPanic = "no call panics"

// ErrLeft is the cause with which a rank closes when it is done with a case.
var ErrLeft = errors.New("it has left the case")

// Pick returns a result that is not just the effect of another rank's having failed and left. It goes by their texts,
// since they may come from other processes.
func Pick(results []error) (blamed error) {
	rank := func(err error) int {
		return slices.IndexFunc([]string{RuleNoHang, ErrLeft.Error()}, func(s string) bool { return strings.Contains(err.Error(), s) })
	}
	for _, err := range results {
		if err != nil && (blamed == nil || rank(err) < rank(blamed)) {
			blamed = err
		}
	}
	return blamed
}

// PickAcrossProcesses is Pick for ranks that are processes. If it would pick a hang it returns them all, because each has
// only the stacks of its own process, and the first may just be waiting for another.
func PickAcrossProcesses(results []error) error {
	const mostHangs = 4
	blamed := Pick(results)
	if !IsHang(blamed) {
		return blamed
	}
	hangs := slices.DeleteFunc(slices.Clone(results), func(err error) bool { return !IsHang(err) })
	return errors.Join(hangs[:min(len(hangs), mostHangs)]...)
}

// IsHang tells whether a result reports a call that has not returned.
func IsHang(result error) bool { return result != nil && strings.Contains(result.Error(), RuleNoHang) }
