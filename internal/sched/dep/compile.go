package dep

import (
	"cmp"
	"slices"
)

// PlanOp is an op as Compile needs it.
type PlanOp struct {
	// Accesses names each variable once, and none that is nil. See [Merge].
	Accesses []Access
	IsClear  bool
}

// Merge is [Graph.Add] for a whole list, in place. It needs no lock.
func Merge(list []Access) []Access {
	merged := list[:0]
	places := map[*Var]int{}
	for _, a := range list {
		if i, named := places[a.Var()]; named {
			merged[i] = NewAccess(a.Var(), merged[i].Mode().merge(a.Mode()))
			continue
		}
		places[a.Var()] = len(merged)
		merged = append(merged, a)
	}
	return merged
}

// Compile works out the order that pushing ops would give them.
func Compile(ops []PlanOp) *Plan {
	asRecorded := make([]int32, len(ops))
	for i := range asRecorded {
		asRecorded[i] = int32(i)
	}
	return compile(ops, compile(ops, asRecorded).runOrder())
}

// compile gives the index i to the op at positions[i].
func compile(ops []PlanOp, positions []int32) *Plan {
	indices := make([]int32, len(ops))
	for index, position := range positions {
		indices[position] = int32(index)
	}
	c := compiler{
		plan:   &Plan{steps: make([]step, len(ops)), positions: positions},
		places: map[*Var]int{}, successors: make([][]int32, len(ops)), ancestors: make([]ancestors, len(ops)),
	}
	for position, op := range ops {
		c.add(indices[position], op)
	}
	c.flattenSuccessors()
	c.findExits()
	return c.plan
}

// runOrder returns the ops as one worker would run them: the first successor that is ready, or else the oldest ready op.
func (p *Plan) runOrder() []int32 {
	var order, queue []int32
	waits := make([]int32, len(p.steps))
	for op, s := range p.steps {
		waits[op] = s.predecessors
		if s.predecessors == 0 {
			queue = append(queue, int32(op))
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for next := queue[0]; next != none; {
			op := next
			order, next = append(order, op), none
			for _, successor := range p.Successors(op) {
				waits[successor]--
				switch {
				case waits[successor] > 0:
				case next == none:
					next = successor
				default:
					queue = append(queue, successor)
				}
			}
		}
	}
	return order
}

type compiler struct {
	plan       *Plan
	places     map[*Var]int // in plan.variables
	successors [][]int32
	ancestors  []ancestors // by position
}

// add does for the plan what Graph.Join does for the graph.
func (c *compiler) add(index int32, op PlanOp) {
	var fromOutside []Access
	var follows []int32
	for _, a := range op.Accesses {
		v := c.variable(a.Var())
		if v.writer == none {
			fromOutside = append(fromOutside, a)
		} else if !a.Mode().Writes() || len(v.readers) == 0 {
			follows = append(follows, v.writer)
		}
		if !a.Mode().Writes() {
			v.readers = append(v.readers, index)
			continue
		}
		follows = append(follows, v.readers...)
		v.writer, v.readers = index, v.readers[:0]
		if v.firstWriter == none {
			v.firstWriter = index
		}
		if !op.IsClear {
			v.dataWriter = index
		}
	}
	c.link(follows, index)
	if len(fromOutside) > 0 || len(op.Accesses) == 0 {
		c.plan.entries = append(c.plan.entries, entry{index, fromOutside})
	}
}

func (c *compiler) variable(v *Var) *planVar {
	place, seen := c.places[v]
	if !seen {
		place = len(c.plan.variables)
		c.places[v] = place
		c.plan.variables = append(c.plan.variables, planVar{v: v, firstWriter: none, writer: none, dataWriter: none})
	}
	return &c.plan.variables[place]
}

// link makes op a successor of those that it follows, but for those that another of them follows already. An edge costs
// an atomic operation in every replay.
func (c *compiler) link(follows []int32, op int32) {
	positions := c.plan.positions
	slices.SortFunc(follows, func(a, b int32) int { return cmp.Compare(positions[b], positions[a]) })
	own := &c.ancestors[positions[op]]
	own.position = positions[op]
	for _, predecessor := range slices.Compact(follows) {
		if position := positions[predecessor]; !own.has(position) {
			own.add(&c.ancestors[position])
			c.successors[predecessor] = append(c.successors[predecessor], op)
			c.plan.steps[op].predecessors++
		}
	}
}

func (c *compiler) flattenSuccessors() {
	p := c.plan
	p.successors = slices.Concat(c.successors...)
	var end int32
	for i, successors := range c.successors {
		p.steps[i].firstSuccessor = end
		end += int32(len(successors))
		p.steps[i].endOfSuccessors = end
		if len(successors) == 0 {
			p.sinks++
		}
	}
}

func (c *compiler) findExits() {
	p := c.plan
	for _, v := range p.variables {
		if v.writer != none {
			p.exits = append(p.exits, v.writer)
		}
		p.exits = append(p.exits, v.readers...)
	}
	slices.Sort(p.exits)
	p.exits = slices.Compact(p.exits)
	for i := range p.steps {
		p.steps[i].exit = none
	}
	for exit, op := range p.exits {
		p.steps[op].exit = int32(exit)
	}
}
