package asynckit

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/testutil/internal/blame"
	"github.com/varflow/varflow/vars"
)

// The rules that a case may find broken, beside the two of package blame.
const (
	ruleShape      = "an async op has Async and no Run"
	ruleReported   = "done gets nil on success, and otherwise the cause"
	ruleOnce       = "done is called exactly once"
	ruleUntouched  = "data is not touched after done"
	ruleNoBlocking = "Async hands its work off, and does not block its worker"
	ruleDependents = "the op's error reaches the ops that depend on it"
	ruleNoLeak     = "an op that has ended leaves no goroutine and no descriptor"
)

// errOnPurpose is the failure that the library behind the op is asked for.
var errOnPurpose = errors.New("failed on purpose")

// Case is one check of an async op.
type Case struct {
	Name  string
	check func(*run, context.Context) *Failure
}

// Cases returns the checks, the most basic first.
func Cases() []Case {
	return []Case{
		{"success", (*run).checkSuccess},
		{"failure", (*run).checkFailure},
		{"cancellation", (*run).checkCancellation},
		{"dependents", (*run).checkDependents},
		{"blocking", (*run).checkBlocking},
	}
}

// scenario is the circumstances of one call.
type scenario struct {
	description string
	failure     error
	cancel      moment
}

// moment is when a call's context ends.
type moment int

const (
	never moment = iota
	beforeAsync
	afterAsync
	afterDone
)

var (
	succeeding       = scenario{description: "an op that succeeds"}
	failing          = scenario{description: "an op that fails", failure: errOnPurpose}
	cancelledBefore  = scenario{description: "an op that is cancelled before Async", cancel: beforeAsync}
	cancelledRunning = scenario{description: "an op that is cancelled when Async has returned", cancel: afterAsync}
	cancelledAfter   = scenario{description: "an op that is cancelled after done", cancel: afterDone}
)

// callTwice makes two calls, whose data is replaced by opposite bits at done. So whatever an op writes afterwards changes
// at least one of them.
func (r *run) callTwice(ctx context.Context, s scenario, acceptable func(reported error) bool) *Failure {
	for range 2 {
		c := r.newCall(s)
		if failure := c.perform(ctx); failure != nil {
			return failure
		}
		if !acceptable(c.reported) {
			return c.broke(ruleReported, "the failure was %v, and done got: %v", s.failure, c.reported)
		}
	}
	return nil
}

func isOnPurpose(err error) bool {
	return errors.Is(err, errOnPurpose) && strings.Contains(err.Error(), errOnPurpose.Error())
}

func (r *run) checkSuccess(ctx context.Context) *Failure {
	return r.callTwice(ctx, succeeding, func(err error) bool { return err == nil })
}

func (r *run) checkFailure(ctx context.Context) *Failure {
	return r.callTwice(ctx, failing, isOnPurpose)
}

func (r *run) checkCancellation(ctx context.Context) *Failure {
	for _, s := range []scenario{cancelledBefore, cancelledRunning, cancelledAfter} {
		// The op may succeed or fail.
		if failure := r.callTwice(ctx, s, func(error) bool { return true }); failure != nil {
			return failure
		}
	}
	return nil
}

func (r *run) checkDependents(ctx context.Context) *Failure {
	c := r.newCall(scenario{description: "an op that reads what the failing op writes", failure: errOnPurpose})
	if failure := c.makeOp(); failure != nil {
		return failure
	}
	cfg := engine.Config{Workers: 2}
	if c.op.Pool != "" {
		cfg.Pools = map[string]engine.Pool{c.op.Pool: {Workers: 1}}
	}
	e, err := engine.New(cfg)
	if err != nil {
		return c.broke(ruleDependents, "no engine has started: %v", err)
	}
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.timeout)
	defer cancel()
	defer e.Close(patience)

	data, out := tensor.Wrap(c.data), vars.New("out")
	e.Push(ctx, c.op, vars.Write(data))
	e.Push(ctx, ops.Op{Name: "dependent", Run: func(context.Context) error { return nil }}, vars.Read(data), vars.Overwrite(out))
	switch err := e.Wait(patience, out); {
	case isOnPurpose(err):
		return nil
	case patience.Err() != nil:
		return c.broke(blame.RuleNoHang, "%v\n%s", err, allStacks())
	default:
		return c.broke(ruleDependents, "want %q, got: %v", errOnPurpose, err)
	}
}

const (
	// blockingLimit is far more than it takes to hand work off, even under the race detector.
	blockingLimit = 5 * time.Millisecond
	// An op is accused only if it is slow in every attempt, since its first call may start a library, and a busy machine
	// may hold up any. The attempts stop early, but not before minAttempts, once they have taken attemptsTime.
	minAttempts, maxAttempts = 3, 30
	attemptsTime             = 2 * time.Second
)

// checkBlocking tries each way in which an op can end, because it may block in only one, as in retries of a failure.
func (r *run) checkBlocking(ctx context.Context) *Failure {
	for _, s := range []scenario{succeeding, failing, cancelledBefore} {
		if failure := r.requireQuickCall(ctx, s); failure != nil {
			return failure
		}
	}
	return nil
}

func (r *run) requireQuickCall(ctx context.Context, s scenario) *Failure {
	start := time.Now()
	for attempt := 1; ; attempt++ {
		c := r.newCall(s)
		c.prolongWork = true
		if failure := c.perform(ctx); failure != nil {
			return failure
		}
		if c.blockedFor < blockingLimit {
			return nil
		}
		if attempt == maxAttempts || (attempt >= minAttempts && time.Since(start) > attemptsTime) {
			return c.broke(ruleNoBlocking, "Async took %v or more in each of %d calls, and %v in the last; if it has to wait or compute, use Run\n%s",
				blockingLimit, attempt, c.blockedFor, c.blockedAt)
		}
	}
}
