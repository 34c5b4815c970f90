package vars

import (
	"github.com/varflow/varflow/internal/sched/anomaly"
	"github.com/varflow/varflow/internal/sched/dep"
)

// Access says how an op uses one variable. A variable named twice in one push counts once: Read with Update is
// Update, and any other two different modes make Write.
type Access dep.Access

// Read declares that the op reads v. It is skipped if v holds an error, and never changes what v holds.
func Read(v Ref) Access { return access(v, dep.Read) }

// Write declares that the op reads the old value of v and changes it. It is skipped if v holds an error, and if it
// fails or is skipped, v takes the error.
func Write(v Ref) Access { return access(v, dep.Write) }

// Overwrite declares that the op replaces the whole value of v. An earlier failure of v does not matter, and success
// heals it.
func Overwrite(v Ref) Access { return access(v, dep.Overwrite) }

// Update is [Write] for state that outlives a failed step, such as weights or a cache: v takes an error only if the
// op ran and itself failed.
func Update(v Ref) Access { return access(v, dep.Update) }

func access(r Ref, mode dep.Mode) Access {
	if v, whole := r.(*Var); whole {
		return Access(dep.NewAccess((*dep.Var)(v), mode))
	}
	v, partial := resolve(r)
	overwrites := mode == dep.Overwrite
	if partial && overwrites {
		mode = dep.Write
	}
	a := dep.NewAccess((*dep.Var)(v), mode)
	if anomaly.InUse() {
		if data, ok := r.(FiniteChecker); ok && v != nil {
			a = a.Describe(data, overwrites)
		}
	}
	return Access(a)
}
