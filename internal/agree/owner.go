package agree

import (
	"context"
	"errors"

	"github.com/varflow/varflow/internal/comm/flight"
)

// Owner is for a negotiator that package elastic opens, through horovod.New, for one view of a job.
type Owner struct {
	// View is for the flight recorder and for timelines.
	View flight.View
	// Left takes the place of Config.Left.
	Left error
	// Failed is told of each failure of a team, before any call ends with it. It is called under the negotiator's lock.
	Failed func(cause error)
}

type ownerKey struct{}

// WithOwner returns a context with which Open makes a negotiator that has an owner.
func WithOwner(ctx context.Context, owner *Owner) context.Context {
	return context.WithValue(ctx, ownerKey{}, owner)
}

func ownerOf(ctx context.Context) *Owner {
	owner, _ := ctx.Value(ownerKey{}).(*Owner)
	return owner
}

// View returns the number of the elastic job's view that the negotiator belongs to, or 0.
func (n *Negotiator[T]) View() int {
	if n.owner == nil {
		return 0
	}
	return n.owner.View.Number
}

var errJoinInView = errors.New("every rank of an elastic view takes every step: give a rank with no data an empty share")

// CheckJoin returns an error if the negotiator's user may not join.
func (n *Negotiator[T]) CheckJoin() error {
	if n.owner != nil {
		return errJoinInView
	}
	return nil
}
