package conformance

import (
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
)

const (
	ruleAbort     = "Abort fails the waiting and later calls of every rank with its cause"
	ruleClose     = "Close fails the calls that need its rank, and its own, with its cause"
	ruleLost      = "a dead rank fails the calls that need it, and is named"
	ruleLastWords = "what a rank sent before it closed can be received"
	ruleBystander = "a closed rank fails only the calls that need it"
)

var errOnPurpose = errors.New("on purpose")

// ending is a way in which a rank ends its group.
type ending struct {
	done     string
	sentinel error
	rule     string
	end      func(b backend.Backend, cause error) error
}

var (
	aborting = ending{"aborted", backend.ErrAborted, ruleAbort, func(b backend.Backend, cause error) error {
		b.Abort(cause)
		return nil
	}}
	closing = ending{"closed", backend.ErrRankLost, ruleClose, backend.Backend.Close}
)

func (e ending) is(other ending) bool { return e.done == other.done }

// cause returns an error such as package collective gives.
func (e ending) cause(rank int, reason error) error {
	return &backend.RankError{Rank: rank, Err: fmt.Errorf("%w: %w", e.sentinel, reason)}
}

// end aborts or closes the group, on purpose.
func (c *check) end(e ending) { c.requireNoError(e.end(c.b, e.cause(c.rank, errOnPurpose))) }

// requireEnded requires the error of a group that a rank has ended on purpose.
func (c *check) requireEnded(err error, e ending, ender int) {
	c.requireError(err, e.sentinel, errOnPurpose.Error(), e.rule)
	blamed := backend.BlameOf(err).Rank
	c.require(blamed == ender, e.rule, "the cause names rank %d, but the error names rank %d: %v", ender, blamed, err)
}

// endAndRequire has one rank end the group, and the others wait for a message from it.
func (c *check) endAndRequire(e ending, ender int) {
	c.doing("rank %d having %s the group", ender, e.done)
	c.promptly(func() {
		if c.rank == ender {
			c.end(e)
			c.requireEnded(c.tryExchange(c.from(c.next(), 8)), e, ender)
		} else {
			c.requireEnded(c.tryExchange(c.from(ender, 8)), e, ender)
		}
	})
}
