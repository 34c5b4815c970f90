package asynckit

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/testutil/internal/leaks"
)

// Failure is a broken rule.
type Failure struct {
	Rule string
	// Input is what the op was asked to do, and Detail what happened.
	Input, Detail string
}

// run is one run of a case.
type run struct {
	newOp func(data []byte, failure error) ops.Op
	// timeout bounds each wait for the op.
	timeout time.Duration
	// pattern is what the data of every call is made from.
	pattern []byte
	calls   []*call
}

const (
	dataSize = 4096
	// lingerTime is how long the ops are watched after the last done, for what a timer or a C thread may yet do. Their
	// goroutines are waited for in any case.
	lingerTime = 100 * time.Millisecond
)

// Run runs the case, and returns nil if the op has passed. Nothing else in the process may start goroutines or open files
// meanwhile. An op that hangs is left behind.
func (c Case) Run(ctx context.Context, newOp func(data []byte, failure error) ops.Op, seed uint64, timeout time.Duration) *Failure {
	failure := c.runOnce(ctx, newOp, seed, timeout)
	if failure != nil && failure.Rule == ruleNoLeak {
		// A library may start a goroutine or open a file for good on its first use. Only a leak grows with a second run.
		return c.runOnce(ctx, newOp, seed, timeout)
	}
	return failure
}

func (c Case) runOnce(ctx context.Context, newOp func(data []byte, failure error) ops.Op, seed uint64, timeout time.Duration) *Failure {
	r := &run{newOp: newOp, timeout: timeout, pattern: make([]byte, dataSize)}
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range r.pattern {
		r.pattern[i] = byte(random.Uint32())
	}

	resume := leaks.PauseCollector()
	defer resume()
	before := leaks.TakeBaseline()
	if failure := c.check(r, ctx); failure != nil {
		return failure
	}
	time.Sleep(lingerTime)
	leak := before.Find()
	for _, call := range r.calls {
		if failure := call.checkAftermath(); failure != nil {
			return failure
		}
	}
	if leak != nil {
		return &Failure{ruleNoLeak, "after the ops have ended", leak.Error()}
	}
	return nil
}
