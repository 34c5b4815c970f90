package modelstore

import (
	"github.com/varflow/varflow/internal/dep"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// replacing returns the accesses of an op that overwrites all of these tensors if it runs, and leaves them as they were,
// good or failed, if it is skipped.
//
// unhealed are the variables of which the tensors are only parts. The op is skipped if one of them has failed.
func replacing(tensors map[string]*tensor.Tensor) (access []vars.Access, unhealed []*vars.Var) {
	isWhole := make(map[*dep.Var]bool, len(tensors))
	for _, t := range tensors {
		overwrite := dep.Access(vars.Overwrite(t)) // which is a Write for a part
		isWhole[overwrite.Var()] = isWhole[overwrite.Var()] || overwrite.Mode() == dep.Overwrite
	}
	for v, whole := range isWhole {
		mode := dep.Replace
		if !whole {
			mode, unhealed = dep.Update, append(unhealed, (*vars.Var)(v))
		}
		access = append(access, vars.Access(dep.NewAccess(v, mode)))
	}
	return access, unhealed
}
