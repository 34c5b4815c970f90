package protocol

import (
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/summation"
)

// Ask is what a request wants of a server.
//
// An ask with a Serial other than 0 belongs to a use that the workers have agreed on, and that is the use's place among all
// such, of any key. The server waits for the same ask from every worker, and calls them a round.
type Ask interface {
	askTag() askTag
	code(c *Coder)
}

type askTag int

const (
	tagInit askTag = iota
	tagDrop
	tagPush
	tagStoreSum
	tagSkip
	tagPull
	tagGetState
	tagSetState
	tagCommand
	tagProfile
	tagSetRate
	tagGetRate
	tagSave
	tagOpenCheckpoint
	tagCloseCheckpoint
)

var newAsk = [...]func() Ask{
	tagInit:            func() Ask { return new(Init) },
	tagDrop:            func() Ask { return new(Drop) },
	tagPush:            func() Ask { return new(Push) },
	tagStoreSum:        func() Ask { return new(StoreSum) },
	tagSkip:            func() Ask { return new(Skip) },
	tagPull:            func() Ask { return new(Pull) },
	tagGetState:        func() Ask { return new(GetState) },
	tagSetState:        func() Ask { return new(SetState) },
	tagCommand:         func() Ask { return new(Command) },
	tagProfile:         func() Ask { return new(Profile) },
	tagSetRate:         func() Ask { return new(SetRate) },
	tagGetRate:         func() Ask { return new(GetRate) },
	tagSave:            func() Ask { return new(Save) },
	tagOpenCheckpoint:  func() Ask { return new(OpenCheckpoint) },
	tagCloseCheckpoint: func() Ask { return new(CloseCheckpoint) },
}

// Source is where the first value of a key comes from.
type Source uint8

const (
	// FromBody takes the body of the first worker's request.
	FromBody Source = iota
	// FromFunction takes zeros, and has the server's function fill them.
	FromFunction
	// FromCheckpoint takes the value and the updater's state from the checkpoint that is open.
	FromCheckpoint
)

// Init gives a server its share of a key, in place of any that it has.
type Init struct {
	Key    string
	Serial int
	Layout layout.Layout
	Span   layout.Span
	Source Source
	// Name is the key's name in the checkpoint.
	Name string
}

func (*Init) askTag() askTag { return tagInit }

func (a *Init) code(c *Coder) {
	c.text(&a.Key)
	c.count(&a.Serial)
	c.layout(&a.Layout)
	c.count(&a.Span.From)
	c.count(&a.Span.To)
	c.require(a.Span.From <= a.Span.To && a.Span.To <= a.Layout.Len())
	codeInt(c, &a.Source, 0, int(FromCheckpoint))
	c.text(&a.Name)
}

// Drop has a server forget a key, which an Init has given to others.
type Drop struct {
	Key    string
	Serial int
}

func (*Drop) askTag() askTag { return tagDrop }

func (a *Drop) code(c *Coder) {
	c.text(&a.Key)
	c.count(&a.Serial)
}

// Push has a worker's part of a sum as its body.
type Push struct {
	Key    string
	Serial int
	// Clock counts the worker's pushes to the key since its Init, with this one.
	Clock    int
	Encoding summation.Encoding
	// Pulls asks for the share after the update, as the answer.
	Pulls bool
}

func (*Push) askTag() askTag { return tagPush }

func (a *Push) code(c *Coder) {
	c.text(&a.Key)
	c.count(&a.Serial)
	c.count(&a.Clock)
	c.flag(&a.Pulls)
	c.flag(&a.Encoding.Sparse)
	if a.Encoding.Sparse {
		c.size(&a.Encoding.Rows)
		return
	}
	codeInt(c, &a.Encoding.Compression.Bits, 0, 2)
	if a.Encoding.Compression.Bits != 0 {
		c.float32(&a.Encoding.Compression.Threshold)
	}
}

// StoreSum is a round whose sum the workers have made among themselves. Only the request of the server's own rank has a
// body, which replaces the share.
type StoreSum struct {
	Key    string
	Serial int
}

func (*StoreSum) askTag() askTag { return tagStoreSum }

func (a *StoreSum) code(c *Coder) {
	c.text(&a.Key)
	c.count(&a.Serial)
}

// Skip tells of a push that has failed on its worker, and still counts for the bound on staleness.
type Skip struct {
	Key   string
	Clock int
}

func (*Skip) askTag() askTag { return tagSkip }

func (a *Skip) code(c *Coder) {
	c.text(&a.Key)
	c.count(&a.Clock)
}

// Pull asks for the share of a key.
type Pull struct {
	Key string
	// Clock counts the worker's pushes to the key since its Init.
	Clock int
	// Sparse asks for only the packed values of the rows whose numbers are the body.
	Sparse bool
	// BeforeState says that a GetState follows, which is to fail if the share has changed by then.
	BeforeState bool
}

func (*Pull) askTag() askTag { return tagPull }

func (a *Pull) code(c *Coder) {
	c.text(&a.Key)
	c.count(&a.Clock)
	c.flag(&a.Sparse)
	c.flag(&a.BeforeState)
}

// GetState asks for the updater's state for a share, as package saved encodes it.
type GetState struct{ Key string }

func (*GetState) askTag() askTag  { return tagGetState }
func (a *GetState) code(c *Coder) { c.text(&a.Key) }

// SetState has such a state as the body of the first worker's request.
type SetState struct {
	Key    string
	Serial int
}

func (*SetState) askTag() askTag { return tagSetState }

func (a *SetState) code(c *Coder) {
	c.text(&a.Key)
	c.count(&a.Serial)
}

// Command runs one of the user's commands on the body.
type Command struct{ Name string }

func (*Command) askTag() askTag  { return tagCommand }
func (a *Command) code(c *Coder) { c.text(&a.Name) }

// ProfilerAction is something that a server's profiler can be told to do.
type ProfilerAction uint8

// The actions. The answer to Dump is the path of the file.
const (
	Configure ProfilerAction = iota
	Start
	Stop
	Pause
	Resume
	Dump
)

// Profile drives a server's profiler.
type Profile struct {
	Action ProfilerAction
	// These are for Configure.
	File     string
	MaxBytes int
}

func (*Profile) askTag() askTag { return tagProfile }

func (a *Profile) code(c *Coder) {
	codeInt(c, &a.Action, 0, int(Dump))
	c.text(&a.File)
	c.anyInt(&a.MaxBytes)
}

// SetRate sets the updater's learning rate.
type SetRate struct {
	Rate float64
	// Optional says that an updater with no rate is no error.
	Optional bool
}

func (*SetRate) askTag() askTag { return tagSetRate }

func (a *SetRate) code(c *Coder) {
	c.float64(&a.Rate)
	c.flag(&a.Optional)
}

// GetRate asks for the rate that was set, as one float64. If none was, the answer is empty.
type GetRate struct{}

func (*GetRate) askTag() askTag { return tagGetRate }
func (*GetRate) code(*Coder)    {}

// Save has a dedicated server take its part in the save that the workers have begun.
type Save struct{ Iteration, Keep int }

func (*Save) askTag() askTag { return tagSave }

func (a *Save) code(c *Coder) {
	c.anyInt(&a.Iteration)
	c.anyInt(&a.Keep)
}

// OpenCheckpoint has a dedicated server take its part in opening the latest checkpoint.
type OpenCheckpoint struct{}

func (*OpenCheckpoint) askTag() askTag { return tagOpenCheckpoint }
func (*OpenCheckpoint) code(*Coder)    {}

// CloseCheckpoint has it close that again.
type CloseCheckpoint struct{}

func (*CloseCheckpoint) askTag() askTag { return tagCloseCheckpoint }
func (*CloseCheckpoint) code(*Coder)    {}
