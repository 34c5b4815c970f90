package conformance

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/testutil/internal/asynckit"
)

// AsyncOp makes an async op under test. The op may read and write data until it calls done. If failure is not nil, the
// library behind the op is to fail with it. A case makes several ops, one after the other.
type AsyncOp func(data []byte, failure error) ops.Op

// AsyncCase is one check of an async op.
type AsyncCase struct {
	Name string
	kit  asynckit.Case
}

// AsyncCases returns the checks of an async op.
func AsyncCases() []AsyncCase {
	var cases []AsyncCase
	for _, c := range asynckit.Cases() {
		cases = append(cases, AsyncCase{Name: c.Name, kit: c})
	}
	return cases
}

// Run runs the case, and then looks for leaks. Options.Timeout bounds each wait for the op.
func (a AsyncCase) Run(ctx context.Context, op AsyncOp, opts Options) error {
	if err := recording.Forbid(ctx, "AsyncCase.Run"); err != nil {
		return err
	}
	switch {
	case a.kit.Name == "":
		return errors.New("AsyncCase.Run: the case is not one of AsyncCases")
	case op == nil:
		return errors.New("AsyncCase.Run: the function that makes the op is nil")
	}
	failure := a.kit.Run(ctx, op, opts.Seed, cmp.Or(opts.Timeout, time.Minute))
	if failure == nil {
		return nil
	}
	return &Violation{Case: "async/" + a.Name, Rule: failure.Rule, Rank: -1, Input: failure.Input, Detail: failure.Detail, Seed: opts.Seed}
}
