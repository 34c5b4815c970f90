package dep

// This file is for libraries that have to know of, or take part in, the writes to a variable without pushing an op.
// Its exported methods take the owner's lock themselves, unless they say otherwise.

// Stamp names one pushed write. The zero value stands for none.
type Stamp struct{ graph, seq uint64 }

// LastWrite returns the latest write to v in push order, ended or not. A Clear changes no data, and is not one.
// It also tells whether v is still spent.
func (v *Var) LastWrite() (last Stamp, spent bool) {
	g := v.lockOwner()
	if g == nil {
		return Stamp{}, false
	}
	defer g.Unlock()
	if seq := v.lastWriteLocked(); seq != 0 {
		last = Stamp{g.id, seq}
	}
	return last, v.spent
}

func (v *Var) lastWriteLocked() uint64 {
	if v.writer.Seq == v.lastClear {
		return v.writeBeforeClear
	}
	return v.writer.Seq
}

// NoteClear says that the node with this number, which is about to join v, is a Clear. It needs the owner's lock.
func (v *Var) NoteClear(seq uint64) { v.writeBeforeClear, v.lastClear = v.lastWriteLocked(), seq }

// Spend says that the value of v has been used up, as a gradient is by a step. Until the next write, v keeps any error
// for its readers. That write begins a new value, and so counts as an Overwrite whatever its mode.
func (v *Var) Spend() {
	if g := v.lockOwner(); g != nil {
		v.spent = true
		g.Unlock()
	}
}

// Assign has write overwrite v's data at this place in push order. It calls write at once if no op is pending on v,
// and otherwise pushes it as an op with this name. It does not block. write must be short, and must not push.
func (v *Var) Assign(name string, write func()) {
	g := v.lockOwner()
	switch {
	case g == nil:
		write()
	case v.inUse():
		g.Unlock()
		g.PushAssignment(name, v, write)
	default:
		write()
		v.Written(nil)
		g.Unlock()
	}
}

// lockOwner returns the graph that v belongs to, locked, or nil if there is none.
func (v *Var) lockOwner() *Graph {
	for {
		g := v.owner.Load()
		if g == nil {
			return nil
		}
		g.Lock()
		if g.Owns(v) {
			return g
		}
		g.Unlock()
	}
}
