package dep

import "unsafe"

// Mode is the way in which an op uses a variable.
type Mode uint8

// The modes. They fit the two low bits of a pointer to a Var.
const (
	Read Mode = iota
	Write
	Overwrite
	Update

	modeMask = 3
)

// merge gives the mode of a variable that an op names twice.
func (m Mode) merge(other Mode) Mode {
	switch {
	case m == other:
		return m
	case m == Read && other == Update, m == Update && other == Read:
		return Update
	default:
		return Write
	}
}

// Access is a variable and a mode in one word: a pointer to the byte of the Var whose offset is the mode.
// The zero value names no variable.
type Access struct{ tagged unsafe.Pointer }

// NewAccess pairs v, which may be nil, with m.
func NewAccess(v *Var, m Mode) Access {
	if v == nil {
		return Access{}
	}
	return Access{unsafe.Add(unsafe.Pointer(v), m)}
}

// Var returns the variable, or nil.
func (a Access) Var() *Var { return (*Var)(unsafe.Pointer(uintptr(a.tagged) &^ modeMask)) }

// Mode returns the mode.
func (a Access) Mode() Mode { return Mode(uintptr(a.tagged) & modeMask) }
