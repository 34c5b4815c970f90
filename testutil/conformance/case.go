package conformance

import (
	"cmp"
	"fmt"
	"time"

	"github.com/varflow/varflow/testutil/internal/blame"
)

// Options adjust the checks. The zero value is a good default.
type Options struct {
	// Seed varies the data and the lengths.
	Seed uint64
	// Timeout is how long a case may take before it counts as hung. 0 means a minute.
	Timeout time.Duration

	// What the back end declares that it cannot do. The cases that need it are skipped.
	CannotSurviveLoss   bool
	CannotKeepRankOrder bool

	// Kill ends this rank's process at once. One case calls it, on one rank, and is skipped if it is nil.
	Kill func()
}

// killedRank is the rank that calls Options.Kill.
const killedRank = 1

func (o *Options) timeout() time.Duration { return cmp.Or(o.Timeout, time.Minute) }

// Violation is a broken rule.
type Violation struct {
	Case, Rule string
	Rank, Size int
	// Input is what the rank was doing, and Detail what happened.
	Input, Detail string
	Seed          uint64
}

func (v *Violation) Error() string {
	where := fmt.Sprintf("rank %d of %d, ", v.Rank, v.Size)
	if v.Rank < 0 {
		where = ""
	}
	return fmt.Sprintf("%s: broken rule: %s\n\t%s%s, seed %d: %s", v.Case, v.Rule, where, v.Input, v.Seed, v.Detail)
}

// The rules that any case may find broken.
const (
	ruleWorks   = "a call succeeds when nothing is wrong"
	ruleNoHang  = blame.RuleNoHang
	ruleNoPanic = "no call panics"
	ruleNoLeak  = "Close leaves no goroutine and no descriptor"
)

// Case is one check of a back end.
type Case struct {
	Name string

	run                   func(*check)
	minSize               int
	kills, needsRankOrder bool
}

// Cases returns the checks of a back end, the most basic first.
func Cases() []Case {
	return []Case{
		{Name: "door/order", run: checkOrder, minSize: 2},
		{Name: "door/empty", run: checkEmpty, minSize: 2},
		{Name: "door/large", run: checkLarge, minSize: 2},
		{Name: "door/concurrency", run: checkConcurrency, minSize: 2},
		{Name: "door/buffers", run: checkBuffers, minSize: 2},
		{Name: "door/split", run: checkSplit},
		{Name: "door/cancel", run: checkCancel, minSize: 2},
		{Name: "door/abort", run: checkAbort, minSize: 2},
		{Name: "door/close", run: checkClose, minSize: 2},
		{Name: "door/kill", run: checkKill, minSize: 2, kills: true},
		{Name: "collectives/allreduce", run: checkAllReduce},
		{Name: "collectives/rankorder", run: checkRankOrder, minSize: 3, needsRankOrder: true},
		{Name: "collectives/samebits", run: checkSameBits, minSize: 2},
		{Name: "collectives/broadcast", run: checkBroadcast},
		{Name: "collectives/allgather", run: checkAllGather},
		{Name: "collectives/reducescatter", run: checkReduceScatter},
		{Name: "collectives/alltoall", run: checkAllToAll},
		{Name: "collectives/sendrecv", run: checkSendRecv, minSize: 2},
		{Name: "stack/horovod", run: checkHorovod},
		{Name: "stack/kvstore", run: checkKVStore},
	}
}

// Skip returns the reason why the case does not apply to a group of this size, or "".
func (c Case) Skip(size int, opts Options) string {
	switch {
	case size < c.minSize:
		return fmt.Sprintf("it needs %d ranks", c.minSize)
	case c.kills && opts.CannotSurviveLoss:
		return "the back end cannot survive a lost rank"
	case c.kills && opts.Kill == nil:
		return "it needs ranks that are processes of their own, to kill one"
	case c.needsRankOrder && opts.CannotKeepRankOrder:
		return "the back end cannot keep rank order"
	}
	return ""
}
