package flight

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/varflow/varflow/internal/launch/launcher"
)

const (
	// Format is in every record, and tells it from other JSON.
	Format = "varflow flight record"
	// Version is that of the records that are written, and the latest that is read.
	Version = 1
)

// Record is what one rank knew at one time. All its ranks are numbered as in the first group. docs/flight.md has the format.
type Record struct {
	Format  string `json:"format"`
	Version int    `json:"version"`

	// Job is the same on the ranks of one attempt or view, and on no others. It is "" if they have had no way to agree on one.
	Job  string `json:"job"`
	View int    `json:"view,omitzero"`
	Rank int    `json:"rank"`
	Size int    `json:"size"`
	Host string `json:"host"`
	PID  int    `json:"pid"`

	Started time.Time `json:"started"`
	Written time.Time `json:"written"`
	// Number counts the rank's records in this job, from 1.
	Number int    `json:"number"`
	Cause  Cause  `json:"cause"`
	Reason string `json:"reason"`
	// Blamed is the rank that was lost, or else the one that has aborted.
	Blamed *int `json:"blamed,omitzero"`

	Logs []LogRecord `json:"logs"`
}

// LogRecord is a copy of a log.
type LogRecord struct {
	// ID and Kind together are the same on all ranks of the log.
	ID   string `json:"id"`
	Kind Kind   `json:"kind"`
	// Ranks is nil if they are all ranks, in order.
	Ranks  []int `json:"ranks,omitzero"`
	Closed bool  `json:"closed,omitzero"`
	// Serial is the latest that this rank knows of.
	Serial int `json:"serial,omitzero"`
	// Entries are in the order of their calls.
	Entries []Entry `json:"entries"`
}

// Entry is one call of one rank.
type Entry struct {
	// Call counts the entries of this log on this rank, from 1.
	Call int `json:"call"`
	// Serial is 0 for a use that has not been decided.
	Serial int    `json:"serial,omitzero"`
	Name   string `json:"name"`
	Step   *int   `json:"step,omitzero"`
	Shape  string `json:"shape,omitzero"`
	State  State  `json:"state"`
	// WaitsFor is only in the kinds of log that are not matched.
	WaitsFor []int `json:"waitsFor,omitzero"`

	Pushed  Time `json:"pushed,omitzero"`
	Offered Time `json:"offered,omitzero"`
	Ended   Time `json:"ended,omitzero"`

	// Fault says that this rank has offered an error in place of data.
	Fault bool   `json:"fault,omitzero"`
	Cause Cause  `json:"cause,omitzero"`
	Error string `json:"error,omitzero"`
}

// JoinShape is the shape of a join, which no other call has.
const JoinShape = "join"

// Kind says what keeps a log.
type Kind string

// The kinds of log.
const (
	Group    Kind = "group"    // a group's blocking collectives
	Messages Kind = "messages" // a group's Send and Recv
	Session  Kind = "session"  // a session's calls among all its ranks
	Pair     Kind = "pair"     // its sends and receives between two ranks
	Store    Kind = "store"    // what the workers of a store agree on
	Requests Kind = "requests" // what a worker asks of the servers
	Server   Kind = "server"   // what a server is asked
)

// IsMatched tells whether every rank of such a log makes every call.
func (k Kind) IsMatched() bool { return k == Group || k == Session || k == Pair || k == Store }

// State is how far a call has come.
type State string

// The states of a call.
const (
	Pushed       State = "pushed"       // it waits for its inputs
	Waiting      State = "waiting"      // it waits for other ranks
	Transferring State = "transferring" // its data moves, or a server works on it
	Done         State = "done"
	Failed       State = "failed"
	Missed       State = "missed"   // the use has failed without this rank's part
	StoodIn      State = "stood in" // this rank had joined
)

// IsPending tells whether the call has yet to end.
func (s State) IsPending() bool { return s == Pushed || s == Waiting || s == Transferring }

// ErrNotARecord is wrapped by the error for what is not a flight record of any version.
var ErrNotARecord = errors.New("not a flight record")

// Read reads one record. Every rank that it names is one of its job.
func Read(r io.Reader) (*Record, error) {
	text, err := io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	record := new(Record)
	// A field of the wrong type does not stop the decoding, so the format and the version can be judged first.
	err = json.Unmarshal(text, record)
	_, isBadJSON := errors.AsType[*json.SyntaxError](err)
	switch {
	case isBadJSON:
		return nil, fmt.Errorf("%w: %w", ErrNotARecord, err)
	case record.Format != Format:
		return nil, ErrNotARecord
	case record.Version != Version:
		return nil, fmt.Errorf("a flight record of version %d: this varflow reads version %d", record.Version, Version)
	case err == nil:
		err = record.check()
	}
	if err != nil {
		return nil, fmt.Errorf("a damaged flight record: %w", err)
	}
	return record, nil
}

func (r *Record) check() error {
	if r.Size < 1 || r.Size > launcher.MaxRanks {
		return fmt.Errorf("a job of %d ranks", r.Size)
	}
	named := []int{r.Rank}
	if r.Blamed != nil {
		named = append(named, *r.Blamed)
	}
	for _, log := range r.Logs {
		named = append(named, log.Ranks...)
		for i := range log.Entries {
			named = append(named, log.Entries[i].WaitsFor...)
		}
	}
	if i := slices.IndexFunc(named, func(rank int) bool { return rank < 0 || rank >= r.Size }); i >= 0 {
		return fmt.Errorf("rank %d in a job of %d", named[i], r.Size)
	}
	return nil
}
