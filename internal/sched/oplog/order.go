package oplog

import "slices"

// order works out which ops each op had to follow, by the rule of dep.Graph.Predecessors. It takes them in push order.
type order struct{ variables map[uintptr]*variable }

type variable struct {
	writer  uint64
	readers []uint64 // since the writer
}

// forgetReplaced forgets the variables whose addresses may be those of others, from the op of these facts on.
func (o *order) forgetReplaced(facts []fact) {
	for _, f := range facts {
		switch f.kind {
		case kindGap:
			o.variables = nil
		case kindFirstUse:
			delete(o.variables, f.uses[0].Address())
		default:
		}
	}
}

// join adds the op of these facts, and returns its predecessors.
func (o *order) join(facts []fact) (after []uint64) {
	for _, f := range facts {
		if f.kind != kindTurn && f.kind != kindMoreUses {
			continue
		}
		for _, u := range f.uses {
			v := o.variable(u.Address())
			if v.writer != 0 {
				after = append(after, v.writer)
			}
			if u.Mode().Writes() {
				after = append(after, v.readers...)
				v.writer, v.readers = f.seq, v.readers[:0]
			} else {
				v.readers = append(v.readers, f.seq)
			}
		}
	}
	slices.Sort(after)
	return slices.Compact(after)
}

func (o *order) variable(address uintptr) *variable {
	if o.variables == nil {
		o.variables = map[uintptr]*variable{}
	}
	v := o.variables[address]
	if v == nil {
		v = new(variable)
		o.variables[address] = v
	}
	return v
}
