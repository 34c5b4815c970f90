package dep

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

// Successors returns the ops of the plan that follow op directly, in push order.
func (p *Plan) Successors(op int32) []int32 {
	s := &p.steps[op]
	return p.successors[s.firstSuccessor:s.endOfSuccessors]
}

// Position returns the place of op in the recording.
func (p *Plan) Position(op int32) int32 { return p.positions[op] }

// IsExit tells whether ops from outside may follow op.
func (p *Plan) IsExit(op int32) bool { return p.steps[op].exit != none }

// DisownForeign calls [Var.DisownIfForeign] for the plan's variables.
func (p *Plan) DisownForeign(g *Graph) {
	for i := range p.variables {
		p.variables[i].v.DisownIfForeign(g)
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
