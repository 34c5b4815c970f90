package stepper

import "fmt"

// The names under which an optimizer's state is stored. A kvstore's snapshot and horovod.State share them, so that
// either can resume the other's run. They are in users' checkpoints, and must not change.
const (
	ReservedPrefix = "__kvstore__/"
	RateName       = ReservedPrefix + "rate"
	LossScaleName  = ReservedPrefix + "loss_scale"
)

// StateName is the name of the i-th tensor of a key's state.
func StateName(key string, i int) string { return fmt.Sprintf("%sstate%d/%s", ReservedPrefix, i, key) }
