package blame

import (
	"errors"
	"slices"
	"strings"
)

// RuleNoHang is broken on a rank that waits for one that has failed.
const RuleNoHang = "no call hangs"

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
