package stepper

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/varflow/varflow/tensor"
)

// The names under which an optimizer's state is stored. A kvstore's snapshot and horovod.State share them, so that
// either can resume the other's run. They are in users' checkpoints, and must not change.
const (
	ReservedPrefix = "__kvstore__/"
	RateName       = ReservedPrefix + "rate"
	LossScaleName  = ReservedPrefix + "loss_scale"

	statePrefix     = ReservedPrefix + "state"
	remainderPrefix = ReservedPrefix + "master_remainder/"
)

// StateName is the name of the i-th tensor of a key's state.
func StateName(key string, i int) string { return fmt.Sprintf("%s%d/%s", statePrefix, i, key) }

// RemainderName is the name of what MasterWeights keeps for a key. Under a [StateName] it could be taken for a moment of
// another algorithm, whose dtype and shape it has.
func RemainderName(key string) string { return remainderPrefix + key }

// Named returns the tensors of a key under their stored names.
func (k *Key) Named() map[string]*tensor.Tensor {
	named := map[string]*tensor.Tensor{}
	numbered := k.Tensors
	if hasRemainder := k.remainder.DType() != 0; hasRemainder {
		last := len(numbered) - 1
		named[RemainderName(k.name)] = numbered[last]
		numbered = numbered[:last]
	}
	for i, t := range numbered {
		named[StateName(k.name, i)] = t
	}
	return named
}

// StateKey returns the key whose state has this name, if it is a [StateName] or a [RemainderName].
func StateKey(name string) (key string, ok bool) {
	if key, ok := strings.CutPrefix(name, remainderPrefix); ok {
		return key, true
	}
	rest, isState := strings.CutPrefix(name, statePrefix)
	index, key, hasKey := strings.Cut(rest, "/")
	if !isState || !hasKey {
		return "", false
	}
	_, err := strconv.Atoi(index)
	return key, err == nil
}

// IsOptional tells whether a name belongs to a feature that a run may not have used: a rate that was set, loss scaling or
// master weights. Zeros are right if a checkpoint lacks it, and a run without the feature may leave it out.
func IsOptional(name string) bool {
	return name == RateName || name == LossScaleName || strings.HasPrefix(name, remainderPrefix)
}
