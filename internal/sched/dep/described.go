package dep

import (
	"unsafe"

	"github.com/varflow/varflow/internal/sched/anomaly"
)

// An Access is one word, which has no room for the tensor that it was made from. But to find an anomaly, an engine must
// know which of the views of a variable an op writes. So while any engine looks for anomalies, the access to a tensor is
// described: it names a proxy, a variable that is never used, behind which lie the true variable and the tensor.
//
// No graph owns a proxy, which keeps such an access out of the engine's fast path at no cost to that. All other code that
// takes an access from a user calls Plain before Var.

// Description is what lies behind a described access.
type Description struct {
	proxy Var // must be first
	plain Access

	// Data is what the op has declared.
	Data anomaly.Checker
	// Overwrites says that the op replaces Data without reading it. The mode is Write all the same if Data is a part.
	Overwrites bool
}

// Describe returns an access that stands for a, which must name a variable.
func (a Access) Describe(data anomaly.Checker, overwrites bool) Access {
	d := &Description{proxy: Var{isProxy: true}, plain: a, Data: data, Overwrites: overwrites}
	return NewAccess(&d.proxy, a.Mode())
}

// Description returns nil for a plain access.
func (a Access) Description() *Description {
	if v := a.Var(); v != nil && v.isProxy {
		return (*Description)(unsafe.Pointer(v))
	}
	return nil
}

// Plain returns the access to the true variable. What an op writes through it is not checked.
func (a Access) Plain() Access {
	if d := a.Description(); d != nil {
		return d.plain
	}
	return a
}

// WithMode returns an access to the same variable and data.
func (a Access) WithMode(m Mode) Access {
	changed := NewAccess(a.Plain().Var(), m)
	if d := a.Description(); d != nil {
		return changed.Describe(d.Data, d.Overwrites)
	}
	return changed
}

// AllowNonFinite is for a variable that has no op pending.
func (v *Var) AllowNonFinite() { v.allowsNonFinite = true }

// AllowsNonFinite tells whether AllowNonFinite has been called.
func (v *Var) AllowsNonFinite() bool { return v.allowsNonFinite }

// Anomaly returns the variable's state in the search for anomalies, which is made on first use.
func (v *Var) Anomaly() *anomaly.State { return loadOrMake(&v.needRare().anomaly) }
