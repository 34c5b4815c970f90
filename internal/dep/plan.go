package dep

import "slices"

// Plan is the order among the ops of a recording. It never changes, so any number of batches share it.
//
// It knows an op by an index, and the indices follow the order in which one worker would run the ops. A worker that
// follows a chain through a large plan then reads memory in sequence.
//
// An entry is an op that may have to follow one from outside: the first writer of a variable, or a reader before that.
// An exit is an op that one from outside may have to follow: the last writer of a variable, or a reader after that.
// All other ops are inner ones, and a pusher never touches them.
type Plan struct {
	steps      []step
	positions  []int32 // of each op in the recording
	successors []int32 // of all steps, one step after another
	entries    []entry // in push order, with the ops that follow nothing at all
	exits      []int32 // indices of ops
	variables  []planVar
	sinks      int32
}

// step is what the finisher of an op needs of the plan.
type step struct {
	firstSuccessor, endOfSuccessors int32
	predecessors                    int32
	exit                            int32 // an index in Plan.exits, or none
}

type entry struct {
	op       int32
	accesses []Access // those that may follow an op from outside
}

// planVar is the state in which the plan's ops leave a variable.
type planVar struct {
	v           *Var
	firstWriter int32
	writer      int32
	dataWriter  int32   // the last writer that is not a Clear
	readers     []int32 // since writer
}

// none stands for no index.
const none = -1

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
		places: map[*Var]int{}, successors: make([][]int32, len(ops)),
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
}

// add does for the plan what Graph.Join does for the graph.
func (c *compiler) add(index int32, op PlanOp) {
	var fromOutside []Access
	for _, a := range op.Accesses {
		v := c.variable(a.Var())
		if v.writer == none {
			fromOutside = append(fromOutside, a)
		} else if !a.Mode().Writes() || len(v.readers) == 0 {
			c.link(v.writer, index)
		}
		if !a.Mode().Writes() {
			v.readers = append(v.readers, index)
			continue
		}
		for _, reader := range v.readers {
			c.link(reader, index)
		}
		v.writer, v.readers = index, v.readers[:0]
		if v.firstWriter == none {
			v.firstWriter = index
		}
		if !op.IsClear {
			v.dataWriter = index
		}
	}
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

func (c *compiler) link(from, to int32) {
	if known := c.successors[from]; len(known) == 0 || known[len(known)-1] != to {
		c.successors[from] = append(known, to)
		c.plan.steps[to].predecessors++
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

// Successors returns the ops of the plan that follow op directly, in push order.
func (p *Plan) Successors(op int32) []int32 {
	s := &p.steps[op]
	return p.successors[s.firstSuccessor:s.endOfSuccessors]
}

// Position returns the place of op in the recording.
func (p *Plan) Position(op int32) int32 { return p.positions[op] }

// IsExit tells whether ops from outside may follow op.
func (p *Plan) IsExit(op int32) bool { return p.steps[op].exit != none }

// DisownForeign calls [Var.Disown] for the plan's variables that belong to a graph other than g.
func (p *Plan) DisownForeign(g *Graph) {
	for i := range p.variables {
		if v := p.variables[i].v; v.Foreign(g) {
			v.Disown()
		}
	}
}

// ClaimAll claims the plan's variables, and tells whether its ops can use them all.
func (g *Graph) ClaimAll(p *Plan) bool {
	for i := range p.variables {
		if v := p.variables[i].v; !g.Claim(v) || v.freed {
			return false
		}
	}
	return true
}
