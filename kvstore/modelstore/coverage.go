package modelstore

import (
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// coverage maps each variable of some tensors to whether one of the tensors covers it entirely. If they are only slices of
// it, an op that overwrites them cannot heal it.
type coverage map[*dep.Var]bool

func coverageOf(tensors map[string]*tensor.Tensor) coverage {
	c := make(coverage, len(tensors))
	for _, t := range tensors {
		overwrite := dep.Access(vars.Overwrite(t)).Plain() // which is a Write for a slice
		c[overwrite.Var()] = c[overwrite.Var()] || overwrite.Mode() == dep.Overwrite
	}
	return c
}

func (c coverage) accesses(ifWhole, ifSlices dep.Mode) []vars.Access {
	access := make([]vars.Access, 0, len(c))
	for v, isWhole := range c {
		mode := ifSlices
		if isWhole {
			mode = ifWhole
		}
		access = append(access, vars.Access(dep.NewAccess(v, mode)))
	}
	return access
}

func (c coverage) read() []vars.Access { return c.accesses(dep.Read, dep.Read) }

// overwrite returns the accesses of an op that overwrites the tensors, and fails them if it is skipped.
func (c coverage) overwrite() []vars.Access { return c.accesses(dep.Overwrite, dep.Write) }

// replace returns the accesses of an op that overwrites them, and leaves them as they were, good or failed, if it is skipped.
func (c coverage) replace() []vars.Access { return c.accesses(dep.Replace, dep.Update) }

// precede returns the accesses of an op that changes nothing. It waits for the earlier writes to the tensors, and is refused
// or skipped if an op with the accesses of replace would be.
func (c coverage) precede() []vars.Access { return c.accesses(dep.Peek, dep.Read) }

// readSlices is precede for only the variables of slices, whose failure would skip that op.
func (c coverage) readSlices() (access []vars.Access) {
	for v, isWhole := range c {
		if !isWhole {
			access = append(access, vars.Access(dep.NewAccess(v, dep.Read)))
		}
	}
	return access
}
