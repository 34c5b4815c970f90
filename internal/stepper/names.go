package stepper

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// The names under which an optimizer's state is stored. A kvstore's snapshot and horovod.State share them, so that
// either can resume the other's run. They are in users' checkpoints, and must not change.
const (
	ReservedPrefix = "__kvstore__/"
	RateName       = ReservedPrefix + "rate"
	LossScaleName  = ReservedPrefix + "loss_scale"

	statePrefix = ReservedPrefix + "state"
)

// remainderVariable names the variable of each remainder that MasterWeights keeps. Nothing else tells it from a moment.
const remainderVariable = "remainder of master weights"

// StateName is the name of the i-th tensor of a key's state.
func StateName(key string, i int) string { return fmt.Sprintf("%s%d/%s", statePrefix, i, key) }

// StateKey returns the key whose state has this name, if it is a [StateName].
func StateKey(name string) (key string, ok bool) {
	rest, isState := strings.CutPrefix(name, statePrefix)
	index, key, hasKey := strings.Cut(rest, "/")
	if !isState || !hasKey {
		return "", false
	}
	_, err := strconv.Atoi(index)
	return key, err == nil
}

// ZerosIfUnsaved tells whether zeros are right for this tensor of a live state, if a checkpoint lacks it. That is so for
// the features that a run may not have used: a rate that was set, loss scaling and master weights.
func ZerosIfUnsaved(name string, t *tensor.Tensor) bool {
	return name == RateName || name == LossScaleName || (*dep.Var)(vars.Of(t)).Name() == remainderVariable
}
