package backend

import (
	"fmt"

	"github.com/varflow/varflow/internal/base/sentinel"
)

// Package collective has the same errors under the same names.
var (
	// ErrRankLost is wrapped by the failure of a call that needs a rank that has closed or died.
	ErrRankLost = sentinel.New("backend.ErrRankLost", "rank lost")
	// ErrAborted is wrapped by the failure of a call on a group that has been aborted.
	ErrAborted = sentinel.New("backend.ErrAborted", "group aborted")
	// ErrMismatch is wrapped by the failure of a call on which the ranks disagree.
	ErrMismatch = sentinel.New("backend.ErrMismatch", "mismatch")
)

// RankError is a failure that began on one rank.
type RankError struct {
	Rank int
	Err  error
}

func (e *RankError) Error() string { return fmt.Sprintf("rank %d: %v", e.Rank, e.Err) }

// Unwrap returns Err.
func (e *RankError) Unwrap() error { return e.Err }

// Lost returns the error of a call that needs a rank that is gone for the given reason.
func Lost(rank int, reason error) error {
	return &RankError{rank, fmt.Errorf("%w: %w", ErrRankLost, reason)}
}
