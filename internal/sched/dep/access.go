package dep

import "unsafe"

// Mode is the way in which an op uses a variable.
type Mode uint8

// The modes. They fit the three low bits of a pointer to a Var, which is aligned to 8 bytes.
// Package vars explains all but Peek and Replace.
const (
	Read Mode = iota
	// Peek takes its turn as Read does, but the op runs even if the variable holds an error, and does not hand that on.
	Peek
	Write
	Overwrite
	Update
	// Replace is for an op that replaces the whole value or does not touch it, as a load does. If the op runs, it is
	// Overwrite. If not, it is Update: the variable stays as it was, good or failed.
	Replace

	modeMask = 7
)

// Writes tells whether an op has the variable to itself.
func (m Mode) Writes() bool { return m >= Write }

// IgnoresFailure tells whether an op runs although the variable holds an error.
func (m Mode) IgnoresFailure() bool { return m == Overwrite || m == Replace || m == Peek }

// OutlivesSkip tells whether the variable stays as it was when an op that would write it does not run.
func (m Mode) OutlivesSkip() bool { return m == Update || m == Replace }

// Refusal is what a body returns if it fails before it has touched any variable, as when it should not have been pushed.
// Its op then counts as refused with Cause, and so leaves the variables of Update and Replace as they were.
type Refusal struct{ Cause error }

func (r Refusal) Error() string { return r.Cause.Error() }

// merge gives the mode of a variable that an op names twice.
func (m Mode) merge(other Mode) Mode {
	switch {
	case m == other || other == Peek:
		return m
	case m == Peek:
		return other
	case (m == Read || m.OutlivesSkip()) && (other == Read || other.OutlivesSkip()):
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

// WeakAccess is an access that does not keep its variable alive, and so can only tell it from others that are.
type WeakAccess uintptr

// Weak returns the weak form of a.
func (a Access) Weak() WeakAccess { return WeakAccess(a.tagged) }

// Address returns the address of the variable.
func (a WeakAccess) Address() uintptr { return uintptr(a) &^ modeMask }

// Mode returns the mode.
func (a WeakAccess) Mode() Mode { return Mode(a & modeMask) }

// Mode returns the mode.
func (a Access) Mode() Mode { return Mode(uintptr(a.tagged) & modeMask) }
