package backend

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/varflow/varflow/internal/sentinel"
	"github.com/varflow/varflow/internal/wire"
)

// Package collective has the same errors under the same names.
var (
	// ErrRankLost is wrapped by the failure of a call that needs a rank that has closed or died.
	ErrRankLost = sentinel.New("rank lost")
	// ErrAborted is wrapped by the failure of a call on a group that has been aborted.
	ErrAborted = sentinel.New("group aborted")
	// ErrMismatch is wrapped by the failure of a call on which the ranks disagree.
	ErrMismatch = sentinel.New("mismatch")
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

// MaxErrorBytes bounds the length of what [EncodeError] returns.
const MaxErrorBytes = 64 << 10

// EncodeError turns err into bytes for another rank. They keep its text, the rank of an outermost *RankError, and
// which it wraps of the context errors, this module's sentinels and those of collective.RegisterError.
// A text that does not fit loses its middle.
func EncodeError(err error) []byte {
	rank := -1
	if e, ok := err.(*RankError); ok && e.Rank >= 0 && e.Err != nil { //nolint:errorlint // only the outermost
		rank, err = e.Rank, e.Err
	}
	b := wire.AppendInt(nil, rank)
	var sentinels []byte
	for _, text := range sentinel.In(err) {
		if len(sentinels)+len(text) < MaxErrorBytes/4 {
			sentinels = wire.AppendBytes(sentinels, text)
		}
	}
	b = wire.AppendBytes(b, sentinels)

	const gap = " [...] "
	text := fmt.Sprint(err)
	if room := MaxErrorBytes - len(b) - binary.MaxVarintLen64; len(text) > room {
		half := (room - len(gap)) / 2
		text = strings.ToValidUTF8(text[:half]+gap+text[len(text)-half:], "")
	}
	return wire.AppendBytes(b, text)
}

// DecodeError is the inverse of [EncodeError]. It never returns nil: for other bytes, the error says that they are
// malformed.
func DecodeError(data []byte) error {
	r := wire.NewReader(data)
	rank := r.Int(-1, math.MaxInt32)
	sentinels := wire.NewReader(r.Bytes())
	remote := &remoteError{text: r.Text()}
	for sentinels.More() {
		if s := sentinel.Find(sentinels.Text()); s != nil {
			remote.sentinels = append(remote.sentinels, s)
		}
	}
	if err := cmp.Or(r.Close(), sentinels.Close()); err != nil {
		return fmt.Errorf("an error from another rank: %w", err)
	}
	if rank < 0 {
		return remote
	}
	return &RankError{rank, remote}
}

type remoteError struct {
	text      string
	sentinels []error
}

func (e *remoteError) Error() string { return e.text }

func (e *remoteError) Is(target error) bool {
	return slices.ContainsFunc(e.sentinels, func(s error) bool { return errors.Is(s, target) })
}
