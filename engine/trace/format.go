package trace

import (
	"math"
	"time"
)

// formatVersion is stored in each file. It changes when a reader of the last one would misread it.
const formatVersion = 1

// header is the file's otherData.
type header struct {
	Version int `json:"varflowTraceVersion"`
	// Dropped has an entry for each rank in the file.
	Dropped map[int]int `json:"dropped"`
	// KeptLast lists the ranks whose dropped ops are the earliest. An older reader does without it.
	KeptLast []int `json:"keptLast,omitempty"`
	// Start is the moment from which the times count.
	Start time.Time `json:"start"`
}

// record is one of Chrome's trace events.
type record struct {
	Phase    string `json:"ph"`
	Name     string `json:"name"`
	Category string `json:"cat,omitempty"`
	Process  int    `json:"pid"`
	Thread   int    `json:"tid"`
	Time     micros `json:"ts"`
	Duration micros `json:"dur,omitempty"`
	ID       uint64 `json:"id,omitempty"` // Perfetto takes only numbers for arrows
	Binding  string `json:"bp,omitempty"`
	Color    string `json:"cname,omitempty"`
	Args     args   `json:"args,omitzero"`
}

const (
	// firstProcess is that of rank 0, since viewers give process 0 a meaning of their own.
	firstProcess = 1

	// The records of these categories hold all that a Trace does. The others are only for viewers.
	opCategory   = "op"
	spanCategory = "span"
	// A reader from before there were devices leaves these out and misreads nothing, so they needed no new version.
	deviceCategory = "device"
)

type args struct {
	Name string `json:"name,omitempty"`

	Op       uint64   `json:"op,omitempty"`
	After    []uint64 `json:"after,omitempty"`
	Pool     string   `json:"pool,omitempty"`
	Worker   int      `json:"worker,omitempty"`
	StandIn  bool     `json:"standIn,omitempty"`
	Priority int      `json:"priority,omitempty"`
	Async    bool     `json:"async,omitempty"`
	Pushed   micros   `json:"pushed,omitempty"`
	Ended    micros   `json:"ended,omitempty"`
	Outcome  string   `json:"outcome,omitempty"`
	Cause    string   `json:"cause,omitempty"`

	Phase string `json:"phase,omitempty"`
	Fused int    `json:"fused,omitempty"`
	Last  *int   `json:"lastRank,omitempty"`
	Queue string `json:"queue,omitempty"`
}

type micros float64

func microsOf(d time.Duration) micros { return micros(d) / micros(time.Microsecond) }

func (m micros) duration() time.Duration {
	return time.Duration(math.Round(float64(m) * float64(time.Microsecond)))
}
