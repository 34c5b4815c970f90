package engine

// Stats counts an engine's ops since it started. Clear, Free and Do count as ops.
// It marshals to JSON, so expvar.Func can publish it.
type Stats struct {
	// Pushed counts all ops.
	Pushed uint64 `json:"pushed"`
	// Run counts the ops that ended as [Succeeded] or [Failed].
	Run uint64 `json:"run"`
	// Failed counts the ops that ended as [Failed] or [Refused]: those that made a new error.
	Failed uint64 `json:"failed"`
	// Skipped counts the ops that handed on the error of an input.
	Skipped uint64 `json:"skipped"`
	// Pending counts the ops that have not ended.
	Pending uint64 `json:"pending"`
	// Queued is the number of ready ops in line for each pool. The default pool's key is "".
	Queued map[string]int `json:"queued"`
}

// Stats returns the current counts. It slows no worker down.
func (e *Engine) Stats() Stats {
	s := Stats{Queued: make(map[string]int, len(e.pools))}
	for _, p := range e.allPools() {
		n := p.byPriority.Len()
		for q := range p.rings {
			n += q.Len()
		}
		s.Queued[p.name] += n
	}

	e.deps.Lock()
	defer e.deps.Unlock()
	var ended [outcomes]uint64
	for _, t := range e.tallies {
		for o := range ended {
			ended[o] += t.count(Outcome(o))
		}
	}
	s.Pushed = e.deps.Pushed()
	s.Run = ended[Succeeded] + ended[Failed]
	s.Failed = ended[Failed] + ended[Refused]
	s.Skipped = ended[Skipped]
	s.Pending = s.Pushed - s.Run - s.Skipped - ended[Refused]
	return s
}
