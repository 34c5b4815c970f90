package live

import "time"

// Status is what one engine, group, session, store or elastic job is doing now. Its size is bounded: each list has at most
// 16 entries, and each text 512 bytes of valid UTF-8.
//
// Every rank in it is numbered as in the job's first group, which is collective.Group.WorldRank. In an elastic job, that
// is the group of the view.
type Status struct {
	Kind Kind `json:"kind"`
	// ID tells it from all others of its process.
	ID uint64 `json:"id"`
	// EngineID is the ID of the engine that runs its ops, or 0.
	EngineID uint64 `json:"engineId,omitempty"`

	State State `json:"state"`
	// Error says why its State is StateFailed.
	Error string `json:"error,omitempty"`

	// Rank is its own, and Size is that of the first group. They are -1 and 0 for what has no rank, such as an engine.
	Rank int `json:"rank"`
	Size int `json:"size"`
	// View is the number of an elastic job's latest view, from 1.
	View int `json:"view,omitempty"`
	// Step is nil if it is not known. For an elastic job it counts the commits. For a session or a store it is that of
	// horovod.WithStep in the latest call that has had its turn, or else it counts an optimizer's updates, or a key's pushes.
	Step *int `json:"step,omitempty"`

	// These count an engine's ops, or the uses that a session or a store has among all its ranks. Those that have failed have
	// ended too.
	Pending uint64 `json:"pending"`
	Ended   uint64 `json:"ended"`
	Failed  uint64 `json:"failed"`

	// Waits is what its pending work waits for. The ops that are running come first, and then the oldest.
	Waits []Wait `json:"waits,omitempty"`
	// MoreWaits counts those that the list has no room for.
	MoreWaits int `json:"moreWaits,omitempty"`

	// CameLast counts the uses to which its own rank came last.
	CameLast uint64 `json:"cameLast,omitempty"`
	// Stragglers are the ranks that came last most often, the worst first.
	Stragglers []Straggler `json:"stragglers,omitempty"`
}

// Kind says what a [Status] describes.
type Kind string

// These are the kinds.
const (
	KindEngine  Kind = "engine"
	KindGroup   Kind = "group"
	KindSession Kind = "session"
	KindStore   Kind = "store"
	KindElastic Kind = "elastic" // a process's part in an elastic job
)

// State is how far something is in its life.
type State string

// These are the states.
const (
	StateStarting   State = "starting" // it has yet to meet the other ranks
	StateOpen       State = "open"
	StateJoined     State = "joined"     // a session whose rank has run out of data, and stands in
	StateSpare      State = "spare"      // a process of an elastic job that waits for a place
	StateRegrouping State = "regrouping" // one that is between two views
	StateFailed     State = "failed"     // it cannot go on, and is not yet closed
	StateClosing    State = "closing"
	StateClosed     State = "closed"
)

// Wait is one thing that has yet to end.
type Wait struct {
	// Name is that of an op, a use or a call.
	Name  string `json:"name"`
	Phase Phase  `json:"phase"`
	// Site is the file and line at which an op was pushed, if the engine knows them.
	Site string `json:"site,omitempty"`
	// Since is a time by which it had begun. Calls read no clock for its sake, so that is when it was first noticed, by a
	// status or by the timers that look for stalls. A transfer's starts again whenever data moves, and that of a session's send or
	// receive whenever the session gets on with other calls.
	Since time.Time `json:"since"`
	// Ranks says whom it waits for, where this rank knows that: for at least one rank of each range.
	Ranks []RankRange `json:"ranks,omitempty"`
}

// Phase says what a [Wait] needs in order to end.
type Phase string

// These are the phases.
const (
	PhaseRunning      Phase = "running"      // an op whose body has yet to return, or a store's updater
	PhaseAsync        Phase = "async"        // an op that has yet to call its done
	PhaseQueued       Phase = "queued"       // an op that is ready, and has no worker
	PhaseWaiting      Phase = "waiting"      // a call that needs other ranks to make theirs, or to answer
	PhaseTransferring Phase = "transferring" // a use that all ranks have made, and whose data has yet to move
)

// RankRange is the ranks From up to and including To.
type RankRange struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// Straggler is a rank, and the number of uses to which it came last.
type Straggler struct {
	Rank     int    `json:"rank"`
	CameLast uint64 `json:"cameLast"`
}

// Process is the status of all that is open in one process.
type Process struct {
	// Version is that of the JSON, which is 1. Fields, kinds, states and phases may be added within a version.
	Version int    `json:"version"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	// Time is when it was read, by the clock of the waits.
	Time time.Time `json:"time"`
	// Statuses are in the order of their IDs.
	Statuses []Status `json:"statuses"`
}
