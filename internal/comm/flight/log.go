package flight

import (
	"cmp"
	"slices"
	"sync"
)

// Log keeps all pending calls, and a ring of the last that have ended. A pending call lives in its caller's memory, so no
// number of later calls can push it out, and none is allocated for.
//
// The methods that end in Locked need LogConfig.Lock. A nil Log records nothing.
type Log struct {
	recorder *GroupRecorder
	clock    *Clock
	cfg      LogConfig

	calls, serial int
	newest        *Call       // of the pending calls
	ring          []endedCall // made when the first call ends
	next          int
}

// LogConfig sets a log up.
type LogConfig struct {
	Kind Kind
	// Length is how many calls that have ended it keeps.
	Length int
	// Lock is one that the log's keeper holds anyway, if it has such a one.
	Lock sync.Locker
	// Describe, if set, puts the name and the shape of an entry into words. It is called with no lock, for a record.
	Describe func(e *Entry, detail uint64)
}

// Call is the memory of a pending entry. Its keeper changes the facts under the log's lock.
type Call struct {
	Facts
	// Waiter, if set, tells whom the call waits for.
	Waiter Waiter

	older, newer *Call
	isPending    bool
}

// Facts are an [Entry] in the form that is cheapest to keep.
type Facts struct {
	Name, Shape  string
	Serial, Step int
	Detail       uint64 // for LogConfig.Describe, and set by any keeper that reads it
	HasStep      bool
	Fault        bool
	State        StateCode

	call            int
	pushed, offered Time
}

// endedCall is what the ring holds. The pending calls, of which there may be millions, do without the fields of an end.
type endedCall struct {
	Facts
	ended Time
	err   error
}

// StateCode is a [State] as a log keeps it, in one byte.
type StateCode uint8

// The codes. Their order matters: those of a pending call come before CodeEnded, and those that outlast the end of a call come
// after it, so that the code of a call that ends is the greater of its own and CodeEnded.
const (
	CodePushed StateCode = iota
	CodeWaiting
	CodeTransferring
	CodeEnded // Done or Failed, as the call's error tells
	CodeMissed
	CodeStoodIn
)

// Waiter is asked for a record, with no lock held, and perhaps just after its call has ended.
type Waiter interface {
	// Awaited returns ranks of the log's group.
	Awaited() []int
}

// NewLog returns a log that is part of the rank's records until it is closed.
func (g *GroupRecorder) NewLog(cfg LogConfig) *Log {
	if g == nil {
		return nil
	}
	l := &Log{recorder: g, clock: g.Clock(), cfg: cfg}
	g.Add(l)
	return l
}

// Close needs the lock to be free.
func (l *Log) Close() {
	if l != nil {
		l.recorder.Remove(l)
	}
}

// IsPending tells whether the call has been begun in a log, and not ended.
func (c *Call) IsPending() bool { return c.isPending }

// BeginLocked makes c the log's latest call.
func (l *Log) BeginLocked(c *Call, name string) {
	if l == nil {
		return
	}
	l.calls++
	c.Name, c.Shape, c.Serial, c.HasStep, c.Fault, c.State = name, "", 0, false, false, CodePushed
	c.call, c.pushed, c.offered = l.calls, l.clock.Now(), 0
	c.isPending, c.older = true, l.newest
	if l.newest != nil {
		l.newest.newer = c
	}
	l.newest = c
}

// OfferLocked notes that a call has its inputs, and now waits for other ranks.
func (l *Log) OfferLocked(c *Call) {
	if c.isPending {
		c.State, c.offered = CodeWaiting, l.clock.Now()
	}
}

// NextSerialLocked counts a decision.
func (l *Log) NextSerialLocked() int {
	l.serial++
	return l.serial
}

// EndLocked moves a call to the ring, if it is pending.
func (l *Log) EndLocked(c *Call, err error) {
	if !c.isPending {
		return
	}
	if c.older != nil {
		c.older.newer = c.newer
	}
	if c.newer != nil {
		c.newer.older = c.older
	} else {
		l.newest = c.older
	}
	c.older, c.newer, c.isPending = nil, nil, false
	l.keepLocked(&c.Facts, err)
}

func (l *Log) keepLocked(f *Facts, err error) {
	if l.next == len(l.ring) {
		l.next = 0
		if l.ring == nil {
			l.ring = make([]endedCall, l.cfg.Length)
		}
	}
	kept := &l.ring[l.next]
	l.next++
	kept.Facts = *f
	kept.State, kept.ended, kept.err = max(f.State, CodeEnded), l.clock.Now(), err // The order of the codes makes this right.
}

// NoteAbsenceLocked records a use for which this rank has made no call: one that has failed, or in which it stands in.
func (l *Log) NoteAbsenceLocked(name string, serial int, err error) {
	l.calls++
	f := Facts{Name: name, Serial: serial, State: CodeStoodIn, call: l.calls}
	if err != nil {
		f.State = CodeMissed
	}
	l.keepLocked(&f, err)
}

// Copy implements [Source]. It holds the lock only to copy memory.
func (l *Log) Copy() LogRecord {
	l.cfg.Lock.Lock()
	record := l.recorder.NewLogRecord(l.cfg.Kind)
	record.Serial = l.serial
	calls := make([]copiedCall, 0, len(l.ring))
	for i := range l.ring {
		if l.ring[i].call != 0 {
			calls = append(calls, copiedCall{endedCall: l.ring[i]})
		}
	}
	for c := l.newest; c != nil; c = c.older {
		calls = append(calls, copiedCall{endedCall{Facts: c.Facts}, c.Waiter})
	}
	l.cfg.Lock.Unlock()

	record.Entries = make([]Entry, len(calls))
	for i := range calls {
		record.Entries[i] = l.entryOf(&calls[i])
	}
	slices.SortFunc(record.Entries, func(a, b Entry) int { return cmp.Compare(a.Call, b.Call) })
	return record
}

type copiedCall struct {
	endedCall
	waiter Waiter
}

func (l *Log) entryOf(c *copiedCall) Entry {
	e := Entry{
		Call: c.call, Serial: c.Serial, Name: c.Name, Shape: c.Shape, Fault: c.Fault,
		State:  [...]State{Pushed, Waiting, Transferring, Done, Missed, StoodIn}[c.State],
		Pushed: c.pushed, Offered: c.offered, Ended: c.ended,
	}
	if c.HasStep {
		e.Step = new(c.Step)
	}
	if e.State == Done && c.err != nil {
		e.State = Failed
	}
	e.SetError(c.err)
	if c.waiter != nil {
		e.WaitsFor = c.waiter.Awaited()
	}
	if l.cfg.Describe != nil {
		l.cfg.Describe(&e, c.Detail)
	}
	for i, rank := range e.WaitsFor {
		e.WaitsFor[i] = l.recorder.jobRank(rank)
	}
	return e
}
