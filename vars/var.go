package vars

import (
	"unsafe"

	"github.com/varflow/varflow/internal/sched/dep"
)

// Var is an ordering token. The zero value is an unnamed variable, so a type of your own can embed it.
// A Var must not be copied after its first use, and serves one open engine at a time.
type Var dep.Var

// New returns a variable. The name appears in errors and stall reports, and need not be unique.
func New(name string) *Var { return (*Var)(dep.NewVar(name)) }

// SetName names a variable that [New] did not make, such as an embedded one or a tensor's. Call it before the first use.
func (v *Var) SetName(name string) { (*dep.Var)(v).SetName(name) }

// Version counts the ops that have ended with any access to v but [Read], failed and skipped ones too.
func (v *Var) Version() uint64 { return (*dep.Var)(v).Version() }

// Ref is whatever stands for a variable: a *Var, or any type that embeds Var, *Var or Ref.
type Ref interface {
	variable() (v *Var, partial bool)
}

func (v *Var) variable() (*Var, bool) { return v, false }

// Of returns the variable that r stands for, or nil if r is nil or a nil pointer.
func Of(r Ref) *Var {
	v, _ := resolve(r)
	return v
}

// Part returns a Ref for some of the data that r guards. To replace a part leaves the rest as it was, so [Overwrite]
// of it means [Write].
func Part(r Ref) Ref { return part{Of(r)} }

type part struct{ whole *Var }

func (p part) variable() (*Var, bool) { return p.whole, true }

func resolve(r Ref) (v *Var, partial bool) {
	// The second word of an interface is nil both when it is empty and when it holds a nil pointer, through which a
	// promoted method would panic.
	if (*[2]unsafe.Pointer)(unsafe.Pointer(&r))[1] == nil {
		return nil, false
	}
	return r.variable()
}
