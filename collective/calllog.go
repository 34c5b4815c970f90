package collective

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/tensor"
)

// A small collective takes so little time that one more lock or atomic write would cost it several percent. So the flight
// recorder makes do with the two writes by which a call takes its group and gives it up. The first also tells what the call
// is, and the second publishes the entry that the call has made with plain stores.

// usage is what Group.users holds. It is one of these:
//
//	0 | collectives so far (43 bits) | Send and Recv calls under way (20 bits)
//	1 | the slot of the collective under way (7 bits) | its summary (56 bits)
type usage int64

const (
	laneUserBits = 20
	summaryBits  = 56
	// keptCollectives is the length of a callLog.
	keptCollectives = 1 << (63 - summaryBits)
)

func (u usage) inCollective() bool { return u < 0 }

func (u usage) isIdle() bool { return u >= 0 && u&(1<<laneUserBits-1) == 0 }

func (u usage) collectives() int64 { return int64(u >> laneUserBits) }

func (u usage) enter(s summary) usage {
	return -1<<63 | usage(slotOf(u.collectives()))<<summaryBits | usage(s)
}

func (u usage) afterCollective() usage { return u + 1<<laneUserBits }

func (u usage) slot() int { return slotOf(int64(u >> summaryBits)) }

func (u usage) summary() summary { return summary(u & (1<<summaryBits - 1)) }

func slotOf(index int64) int { return int(index & (keptCollectives - 1)) }

// summary is what the ranks must share in a call. A length or an argument that does not fit counts as the greatest that does.
//
//	length (31 bits) | the reduce op, root or peer (16 bits) | dtype (5 bits) | kind (4 bits)
type summary uint64

const (
	dtypeShift, argumentShift, lengthShift = 4, 9, 25

	maxArgument, maxLength = 1<<(lengthShift-argumentShift) - 1, 1<<(summaryBits-lengthShift) - 1
)

func summarize(k kind, buf tensor.Buffer, argument int) summary {
	return summary(k) | summary(buf.DType())<<dtypeShift |
		summary(min(uint(argument), maxArgument))<<argumentShift | summary(min(buf.Len(), maxLength))<<lengthShift
}

func (s summary) kind() kind { return kind(s & (1<<dtypeShift - 1)) }

func (s summary) dtype() tensor.DType { return tensor.DType(s & (1<<argumentShift - 1) >> dtypeShift) }

func (s summary) argument() int { return int(s >> argumentShift & maxArgument) }

func (s summary) elements() string {
	length := s >> lengthShift
	if length == maxLength {
		return fmt.Sprintf("%d or more %v", length, s.dtype())
	}
	return fmt.Sprintf("%d %v", length, s.dtype())
}

func (s summary) shape() string {
	switch s.kind() {
	case kindAllReduce, kindReduceScatter:
		return fmt.Sprintf("%v of %s", ReduceOp(s.argument()), s.elements())
	case kindBroadcast:
		return fmt.Sprintf("%s from root %d", s.elements(), s.argument())
	case kindAllGather:
		return "into " + s.elements()
	}
	return "" // The ranks of an AllToAll may differ in their lengths, and one that sends nothing has no dtype.
}

// callLog is the flight recorder's log of a group's collectives. A nil one records nothing.
//
// A call writes only its own slot, and Copy reads all but the slot of the call under way. A call that ends during a Copy waits
// for that, so no later call can reach a slot that is being read.
type callLog struct {
	clock     *flight.Clock
	isCopying atomic.Bool
	began     atomic.Int64 // the latest call's time, which is written only when the clock has moved
	slots     [keptCollectives]endedCall

	copyMu   sync.Mutex
	recorder *flight.GroupRecorder
	users    *atomic.Int64
}

type endedCall struct {
	number       int64 // from 1
	summary      summary
	began, ended flight.Time
	err          error
}

func newCallLog(recorder *flight.GroupRecorder, users *atomic.Int64) *callLog {
	l := &callLog{clock: recorder.Clock(), recorder: recorder, users: users}
	recorder.Add(l)
	return l
}

// begin and end are for the goroutine that has taken the group.
func (l *callLog) begin() {
	if l != nil && !l.clock.IsStill(flight.Time(l.began.Load())) {
		l.noteTime()
	}
}

func (l *callLog) noteTime() { l.began.Store(int64(l.clock.Now())) }

// end takes the number of calls before this one.
func (l *callLog) end(earlier int64, s summary, err error) {
	if l == nil {
		return
	}
	if l.isCopying.Load() {
		l.copyMu.Lock()
		l.copyMu.Unlock() //nolint:staticcheck // The wait is all that is wanted.
	}
	slot := &l.slots[slotOf(earlier)]
	slot.number, slot.summary, slot.err = earlier+1, s, err
	slot.began, slot.ended = flight.Time(l.began.Load()), l.clock.Now()
}

// Copy implements [flight.Source].
func (l *callLog) Copy() flight.LogRecord {
	ended, now := l.copySlots()
	record := l.recorder.NewLogRecord(flight.Group)
	for _, c := range ended {
		e := newEntry(c.number, c.summary, c.began)
		e.State, e.Ended = flight.Done, c.ended
		if c.err != nil {
			e.State = flight.Failed
			e.SetError(c.err)
		}
		record.Entries, record.Serial = append(record.Entries, e), e.Serial
	}
	if now.inCollective() {
		record.Serial++
		record.Entries = append(record.Entries, newEntry(int64(record.Serial), now.summary(), flight.Time(l.began.Load())))
	}
	return record
}

// copySlots returns the calls that had ended, oldest first, when the group was used as now says.
func (l *callLog) copySlots() (ended []endedCall, now usage) {
	ended = make([]endedCall, 0, keptCollectives)
	l.copyMu.Lock()
	defer l.copyMu.Unlock()
	l.isCopying.Store(true)
	defer l.isCopying.Store(false)

	now = usage(l.users.Load())
	next := slotOf(now.collectives())
	if now.inCollective() {
		next = now.slot()
	}
	for i := 1; i < keptCollectives; i++ {
		if c := l.slots[slotOf(int64(next+i))]; c.number != 0 {
			ended = append(ended, c)
		}
	}
	return ended, now
}

func newEntry(number int64, s summary, began flight.Time) flight.Entry {
	return flight.Entry{
		Call: int(number), Serial: int(number), Name: kindNames[s.kind()], Shape: s.shape(),
		State: flight.Waiting, Pushed: began, Offered: began,
	}
}
