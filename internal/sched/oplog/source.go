package oplog

import (
	"github.com/varflow/varflow/internal/sched/dep"
	"github.com/varflow/varflow/ops"
)

// Source is an engine, as those who keep a log of it see it.
type Source interface {
	// Appenders is how many appenders the engine needs.
	Appenders() int
	// Pools returns the names of the pools, by their indices.
	Pools() []string
	// Attach has the ops that are pushed until detach is called written to a log.
	Attach(*Log) (detach func())
	// Started returns the number and the name of each logged op that has had its turn and has not ended. It may leave
	// out those that have an appender to themselves, whose chunk keeps their turns.
	Started() map[uint64]string
	// Closed tells whether the engine takes no more ops.
	Closed() bool
	// Made tells whether a failure is that of one of the engine's own ops.
	Made(*dep.Failure) bool
	// OnFailure has listener called for each logged op that makes an error, until stop is called. The op is in the logs by
	// then, and no wait has seen its error. Calls may be concurrent, and must not push or wait.
	OnFailure(listener func()) (stop func())
	// OnStall has listener told of each stall warning, with no lock held, until stop is called. It needs no log. A rank whose op
	// hangs may have no call that waits for another rank, and so no other reason to write a flight record.
	OnStall(listener func(reason string)) (stop func())
}

// SourceOf takes an *engine.Engine. Package engine sets it when it is initialized, which keeps logs out of its API.
var SourceOf func(engine ops.Pusher) Source
