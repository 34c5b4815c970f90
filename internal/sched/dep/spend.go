package dep

// This file lets an optimizer follow the life of a gradient's variable, in push order:
//
//  1. The user's ops write it.
//  2. The optimizer asks LastWrite whether they did, calls Unspend, and pushes ops of its own, which may write it too.
//  3. The optimizer calls Spend. If the step fails, the variable keeps the error for whoever reads it. But the next
//     write begins a new value, and counts as an Overwrite whatever its mode. Graph.Join sees to that.

// Stamp names one pushed write. The zero value stands for none.
type Stamp struct{ graph, seq uint64 }

// LastWrite returns the latest write to v in push order, ended or not. It passes over a Clear, which changes no data,
// and over the optimizer's own ops. It takes the owner's lock, as do Unspend and Spend.
func (v *Var) LastWrite() Stamp {
	g := v.lockOwner()
	if g == nil {
		return Stamp{}
	}
	defer g.Unlock()
	if seq := v.lastWriteLocked(); seq != 0 {
		return Stamp{g.id, seq}
	}
	return Stamp{}
}

func (v *Var) lastWriteLocked() uint64 {
	if v.writer.Seq == v.ignoredWriter {
		return v.lastDataWrite
	}
	return v.writer.Seq
}

// NoteClearLocked says that the node with this number, which is about to join v, is a Clear.
func (v *Var) NoteClearLocked(seq uint64) {
	v.lastDataWrite = v.lastWriteLocked()
	v.ignoredWriter = seq
}

// noteAssignmentLocked gives a write that has needed no op a stamp of its own, beyond the numbers of all ops.
func (v *Var) noteAssignmentLocked() {
	v.ignoredWriter, v.lastDataWrite = v.writer.Seq, 1<<63|v.version
}

// Unspend keeps the writes that follow from healing v, and tells whether v was spent.
func (v *Var) Unspend() (wasSpent bool) {
	if g := v.lockOwner(); g != nil {
		defer g.Unlock()
		wasSpent = v.spent
		v.spent = false
	}
	return wasSpent
}

// Spend says that the value which a write gave v has been used up. The writes since that one were the optimizer's.
func (v *Var) Spend(used Stamp) {
	if g := v.lockOwner(); g != nil {
		defer g.Unlock()
		v.spent = true
		v.ignoredWriter, v.lastDataWrite = v.writer.Seq, 0
		if used.graph == g.id {
			v.lastDataWrite = used.seq
		}
	}
}
