//go:build !race

// These tests run the spin model checker on testdata/commit.pml, whose opening comment explains the model. They run no Go
// code of the package, so the race detector would only repeat them.

package protocol_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/varflow/varflow/internal/testsupport/spintest"
)

const commitModel = "testdata/commit.pml"

// These are the model's milestones, grouped by what a configuration needs in order to reach them.
const (
	endings         = " finishSeen finishInferred ranAgain tooLate"
	afterOneFault   = endings + " applyStands skipStands doubtApplied doubtRetaken cameBack transferred"
	afterTwoFaults  = afterOneFault + " skipOverridden lateApply"
	withCheckpoints = afterTwoFaults + " restarted"
)

type modelCase struct {
	name, defines, milestones string
	large                     bool
}

func TestModelIsSafeAndHasNoDeadlock(t *testing.T) {
	proveModel(t, spintest.Config{}, []modelCase{
		{"three with one fault", "MEMBERS=3 STEPS=1 FAULTS=1", afterOneFault, false},
		{"two with four faults", "MEMBERS=2 STEPS=1 FAULTS=4", withCheckpoints, true},
		{"two with three steps", "MEMBERS=2 STEPS=3 FAULTS=3", withCheckpoints, true},
		{"three with two steps", "MEMBERS=3 STEPS=2 FAULTS=2", withCheckpoints, true},
		{"three of which a holder survives", "MEMBERS=3 STEPS=1 FAULTS=2 HOLDER_SURVIVES", afterTwoFaults, true},
	})
}

// These searches assume no fairness, so their result holds for every scheduler, the weakly fair ones among them.
func TestModelFinishes(t *testing.T) {
	proveModel(t, spintest.Config{Liveness: true}, []modelCase{
		{"two with two faults", "MEMBERS=2 STEPS=2 FAULTS=2", withCheckpoints, false},
		{"two of which a holder survives", "MEMBERS=2 STEPS=2 FAULTS=4 HOLDER_SURVIVES", afterTwoFaults, true},
		{"three with two faults", "MEMBERS=3 STEPS=1 FAULTS=2", withCheckpoints, true},
		{"three of which a holder survives", "MEMBERS=3 STEPS=1 FAULTS=2 HOLDER_SURVIVES", afterTwoFaults, true},
	})
}

func proveModel(t *testing.T, config spintest.Config, cases []modelCase) {
	spintest.Require(t)
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			if c.large {
				spintest.SkipUnlessThorough(t)
			}
			config.Model, config.Defines, config.Large = commitModel, c.defines, c.large
			spintest.Build(t, config).Prove(t, strings.Fields(c.milestones))
		})
	}
}

// Each variant lacks one safeguard. That it fails shows that the safeguard is needed, and that the property can fail.
func TestModelNeedsEachSafeguardToBeSafe(t *testing.T) {
	spintest.Require(t)
	for _, c := range []struct {
		variant, property string
		extra             bool
	}{
		{"skipVote", "noLoss", true},
		{"prepareSealed", "noLoss", false},
		{"heedLateVote", "sameHistory", true},
		{"receiveSealed", "lastResort", true},
		{"retakeDoubtful", "noLoss", true},
		{"retakeDoubtful", "appliedOnce", true},
		{"applyBad", "goodInputs", true},
		{"forgetSkip", "sameHistory", true},
		{"forgetDropped", "noLoss", true},
		{"keepStale", "sameHistory", true},
		{"restartOnSilence", "lastResort", true},
		{"finishEarly", "allReturned", true},
	} {
		t.Run(c.variant+" breaks "+c.property, func(t *testing.T) {
			if c.extra {
				spintest.SkipUnlessThorough(t)
			}
			defines := "MEMBERS=2 VARIANT=" + c.variant + " ONLY=" + c.property
			v := spintest.Build(t, spintest.Config{Model: commitModel, Defines: defines})
			r := v.Search(t, "-E") // This ignores deadlocks, to which the breach of another property may lead first.
			assert.Equal(t, c.property, r.Violation(), "%s", r)
		})
	}
}

func TestModelNeedsEachSafeguardToFinish(t *testing.T) {
	spintest.Require(t)
	for _, c := range []struct {
		variant, defines string
		extra            bool
	}{
		{"waitForAll", "MEMBERS=2 HOLDER_SURVIVES", true},
		{"ignoreReports", "MEMBERS=2 HOLDER_SURVIVES", false},
		{"hideDrop", "MEMBERS=2", true}, // It takes the loss of the last holder, after which only a restart helps.
	} {
		t.Run(c.variant, func(t *testing.T) {
			if c.extra {
				spintest.SkipUnlessThorough(t)
			}
			config := spintest.Config{Model: commitModel, Defines: c.defines + " VARIANT=" + c.variant, Liveness: true}
			r := spintest.Build(t, config).Search(t)
			assert.Equal(t, "finishes", r.Violation(), "%s", r)
		})
	}
}
