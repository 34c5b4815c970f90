package device

import (
	"context"
	"math"
	"slices"

	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/vars"
)

// untaken is the memory of an op's tensors that has not been taken from a pool when the op is pushed.
type untaken []*allocation

// untakenMemory finds only the tensors that have the variables which a device has given them.
func untakenMemory(access []vars.Access) (memory untaken) {
	for _, use := range access {
		a, _ := dep.Access(use).Plain().Var().Memory().(*allocation)
		if a != nil && a.size > 0 && a.handle.Load() == 0 && !slices.Contains(memory, a) {
			memory = append(memory, a)
		}
	}
	return memory
}

// bytes returns what the op is to state. One that is recorded states none, since only its first replay takes memory.
func (u untaken) bytes(ctx context.Context) (total int64) {
	if len(u) == 0 || ctx == nil || recording.Of(ctx) != nil {
		return 0
	}
	for _, a := range u {
		total += min(int64(a.size), math.MaxInt64-total)
	}
	return total
}

// needsClearing tells whether taking the memory waits for the device.
func (u untaken) needsClearing() bool {
	return slices.ContainsFunc(u, func(a *allocation) bool { return a.startsAsZeros })
}
