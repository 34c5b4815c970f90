//go:build !race

// These tests run the spin model checker on testdata/matching.pml, whose opening comment explains the model. They run no
// Go code of the package, so the race detector would only repeat them.

package agree_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/internal/testsupport/spintest"
)

const model = "testdata/matching.pml"

// These are the model's milestones, grouped by what a configuration needs in order to reach them.
const (
	always       = " success closure allLeft"
	withTimeouts = " stall lateCall staleDemand"
	withJoins    = " stoodIn allJoined joinFailed"
	everything   = always + withTimeouts + withJoins
)

func TestModelKeepsItsProperties(t *testing.T) {
	spintest.Require(t)
	for _, c := range []struct {
		name, defines, milestones string
		large                     bool
	}{
		{"pair", "RANKS=2 CALLS=2 JOINS=1", everything, false},
		{"chain", "RANKS=3 CHAIN CALLS=1 JOINS=0", always + withTimeouts, false},
		{"star", "RANKS=3 CALLS=1 JOINS=0", always + withTimeouts, true},
		{"pair with three calls", "RANKS=2 CALLS=3 JOINS=1", everything, true},
		{"pair with two joins", "RANKS=2 CALLS=2 JOINS=2", everything, true},
		{"pair with two names", "RANKS=2 NAMES=2 CALLS=1 JOINS=1", everything, true},
		{"chain with a join", "RANKS=3 CHAIN CALLS=1 JOINS=1", everything, true},
		{"star with a join", "RANKS=3 CALLS=1 JOINS=1", everything, true},
		{"chain with two calls", "RANKS=3 CHAIN CALLS=2 JOINS=0 NO_WARNINGS", always + withTimeouts, true},
		{"chain without time-outs", "RANKS=3 CHAIN CALLS=1 JOINS=1 NO_TIMEOUTS", always + withJoins, true},
		{"star without time-outs", "RANKS=3 CALLS=1 JOINS=1 NO_TIMEOUTS", always + withJoins, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.large {
				spintest.SkipUnlessThorough(t)
			}
			v := spintest.Build(t, spintest.Config{Model: model, Defines: c.defines, Large: c.large})
			v.Prove(t, strings.Fields(c.milestones))
		})
	}
}

// Each variant lacks one safeguard. That it fails shows that the safeguard is needed, and that the property can fail.
func TestModelNeedsEachSafeguard(t *testing.T) {
	spintest.Require(t)
	const pair = "RANKS=2 CALLS=2 JOINS=1"
	for _, c := range []struct {
		variant, defines, violation string
		extra                       bool
	}{
		{"demandNewest", pair, "inTurn", true},
		{"ignoreIndex", pair, "wasCalled", true},
		{"joinedAnswers", pair, "inStep", true},
		{"noProbe", pair, "drained", true},
		{"offerMissed", pair, "inStep", false},
		{"stayBlocked", pair, "drained", true},
		{"joinEarly", pair, "inStep", true},
		{"closeEarly", pair, "fairBlame", true},
		{"joinFirst", "RANKS=3 CHAIN CALLS=1 JOINS=1", "complete", true}, // It takes an inner rank.
		{"joinOvertakes", pair, "drained", true},
		{"keepMissed", pair, "inStep", true},
		{"stayJoined", pair, "sameOrder", true},
		{"dropCalls", pair, "endsOnce", true},
		{"leaveJoined", pair, "sameOrder", true},
		{"ignoreLoss", pair, "invalid end state", true},
	} {
		t.Run(c.variant, func(t *testing.T) {
			if c.extra {
				spintest.SkipUnlessThorough(t)
			}
			r := spintest.Build(t, spintest.Config{Model: model, Defines: c.defines + " VARIANT=" + c.variant}).Search(t)
			assert.Equal(t, c.violation, r.Violation(), "%s", r)
		})
	}
}
