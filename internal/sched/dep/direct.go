package dep

// This file is for a setting that lives in a variable, and whose getter and setter have no engine to push to.
// The functions that its methods call run under the owner's lock, so they must be short, and must not push.

// ReadNow calls read if the data of v is good, and is already what an op pushed now would see. It tells whether it did.
func (v *Var) ReadNow(read func()) bool {
	if g := v.lockOwner(); g != nil {
		defer g.Unlock()
		if g.Pending(v.writer) != nil || v.failure != nil {
			return false
		}
	}
	read()
	return true
}

// Assign has write overwrite the data of v at this place in push order. It calls write at once if no op is pending on
// v, and otherwise pushes it as an op with this name. It does not block.
func (v *Var) Assign(name string, write func()) {
	g := v.lockOwner()
	switch {
	case g == nil:
		write()
	case g.inUse(v):
		g.Unlock()
		g.PushAssignment(name, v, write)
	default:
		write()
		v.Written(nil)
		v.noteAssignmentLocked()
		g.Unlock()
	}
}
