package snapshot

// Roots returns some of the ops that wait for no other, and counts the rest. It takes those that run first, then the async
// ones, and then those that are queued, each in push order.
func (s *Snapshot) Roots(limit int) (roots []*Op, more int) {
	for _, chosen := range []func(*Op) bool{
		func(op *Op) bool { return op.started() && op.Kind != Async },
		func(op *Op) bool { return op.started() && op.Kind == Async },
		func(op *Op) bool { return op.Queued },
	} {
		for i := range s.Ops {
			switch op := &s.Ops[i]; {
			case !chosen(op):
			case len(roots) < limit:
				roots = append(roots, op)
			default:
				more++
			}
		}
	}
	return roots, more
}
