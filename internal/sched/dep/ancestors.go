package dep

// ancestors is the ops that one op of a recording follows, directly or not. It covers only the few hundred positions before
// that op, so that compiling takes linear time and memory. An ancestor that it misses costs only a needless edge.
type ancestors struct {
	position int32
	// Position p is bit p%64 of word p/64, and word w is kept at w%ancestorWords.
	words [ancestorWords]uint64
}

const ancestorWords = 8

func (a *ancestors) firstWord() int32 { return max(a.position/64-ancestorWords+1, 0) }

func (a *ancestors) has(position int32) bool {
	word := position / 64
	return word >= a.firstWord() && a.words[word%ancestorWords]&(1<<(position%64)) != 0
}

// add enters an earlier op, and its ancestors.
func (a *ancestors) add(earlier *ancestors) {
	last := earlier.position / 64
	for word := a.firstWord(); word <= last; word++ {
		a.words[word%ancestorWords] |= earlier.words[word%ancestorWords]
	}
	if last >= a.firstWord() {
		a.words[last%ancestorWords] |= 1 << (earlier.position % 64)
	}
}
