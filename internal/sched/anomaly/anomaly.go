package anomaly

import (
	"context"
	"fmt"
	"sync/atomic"
)

// engines counts the process's engines that detect anomalies and have not closed.
var engines atomic.Int32

// InUse tells whether any engine of the process detects anomalies. An access is made before its engine is known, so
// this is what spares all other programs the cost of describing theirs.
func InUse() bool { return engines.Load() != 0 }

// Acquire counts an engine that detects anomalies.
func Acquire() { engines.Add(1) }

// Release undoes Acquire.
func Release() { engines.Add(-1) }

// Engine is an *engine.Engine, a type that this package cannot name.
type Engine interface {
	WaitAll(ctx context.Context) error
}

// DetectedBy tells whether an engine has DetectAnomalies. Package engine sets it, since it is no part of the public API.
var DetectedBy func(e Engine) bool

// Checker is the data that an access names: a vars.FiniteChecker, which this package cannot name.
type Checker interface {
	CheckFinite(ctx context.Context) error
}

// State is what is known of one variable.
type State struct {
	// Role describes a variable that has no name, if a layer above knows what it is for.
	Role atomic.Pointer[string]
	// Scale is set for the variable of a loss scale, and ScaledGradient for the gradients of its optimizer.
	Scale, ScaledGradient atomic.Pointer[LossScale]

	// The rest is guarded as the variable's data is.

	// ScaledBy is the loss scale that the value has been computed from, or nil.
	ScaledBy *LossScale
	// Writer is the last op that has run with the variable to write, or nil. Passed says that its check has found nothing.
	Writer *Op
	Passed bool
}

// Op names an op in messages.
type Op struct {
	Name string
	// Site gives the file and line of its push.
	Site fmt.Stringer
}

// LossScale stands for dynamic loss scaling, under which what is computed from the scale is meant to overflow now and then.
// That is no anomaly for as long as the scale can still be lowered.
type LossScale struct {
	canShrink func() bool
	shrinks   atomic.Bool // its latest answer, for ops that do not hold the scale's variable
}

// NewLossScale takes a function that reads the scale, and what that would answer now.
func NewLossScale(canShrink func() bool, now bool) *LossScale {
	s := &LossScale{canShrink: canShrink}
	s.shrinks.Store(now)
	return s
}

// Refresh reads the scale. The caller is an op that declares its variable.
func (s *LossScale) Refresh() { s.shrinks.Store(s.canShrink()) }

// ExpectsOverflow is false for a nil scale.
func (s *LossScale) ExpectsOverflow() bool { return s != nil && s.shrinks.Load() }
