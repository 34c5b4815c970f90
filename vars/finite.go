package vars

import (
	"context"

	"github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/internal/sched/dep"
)

// ErrNotFinite is wrapped by an error that is due to a NaN or an infinity, also on the other ranks that it reaches.
var ErrNotFinite = sentinel.New("vars.ErrNotFinite", "not finite")

// FiniteChecker is a Ref that can look at the data that it stands for, as a tensor can. An engine with DetectAnomalies
// checks the very Refs that an op declares, so a view answers only for its own part of a variable.
type FiniteChecker interface {
	Ref
	// CheckFinite returns an error that wraps [ErrNotFinite] and says where, if the data has a NaN or an infinity.
	// Any other error means that it could not look.
	//
	// The engine calls it while the op holds the variable, before or after the body, and never on a goroutine that has
	// called done. It may block, but must not push or wait for ops. Calls for ops that only read may be concurrent.
	CheckFinite(ctx context.Context) error
}

// AllowNonFinite exempts v from an engine's DetectAnomalies, for data that holds infinities or NaNs on purpose, such as an
// attention mask. Call it when no op is pending on v.
func (v *Var) AllowNonFinite() { (*dep.Var)(v).AllowNonFinite() }
