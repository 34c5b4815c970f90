package engine

import (
	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// statusState is what an engine keeps only for its status.
type statusState struct {
	entry liveset.Entry
}

func init() {
	liveset.EngineID = func(e liveset.Engine) uint64 { return e.(*Engine).status.entry.ID() }
}

// Status says what the engine is doing now.
func (e *Engine) Status() live.Status {
	return live.Status{Kind: live.Engine, ID: e.status.entry.ID(), Rank: -1}
}

func (e *Engine) publishStatus() { liveset.Add(&e.status.entry, e, (*Engine).Status) }
