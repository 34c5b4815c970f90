package agree

import (
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/rankreport"
)

// reportFailedCall tells varflow run whose doing a call's failure is. The groups cannot, since a verdict reaches the
// program while they are still sound.
func (n *Negotiator[T]) reportFailedCall(err error) {
	if rank := blamedRank(err); rank >= 0 {
		rankreport.Tell(n.control, rankreport.EventOf(n.control, rankreport.Erred, rank))
	}
}

// blamedRank does not unwrap a verdict, which may hold a user's error, whose methods must not run under the lock.
func blamedRank(err error) int {
	if verdict, ok := err.(*collective.RankError); ok { //nolint:errorlint // a verdict is never wrapped
		return verdict.Rank
	}
	return backend.BlameOf(err).Rank
}
