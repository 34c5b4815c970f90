package backend

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/varflow/varflow/internal/base/printable"
	"github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/internal/comm/wire"
)

// MaxErrorBytes bounds the length of what [EncodeError] returns.
const MaxErrorBytes = 64 << 10

// EncodeError turns err into bytes for another rank. They keep its text, its [Blame], the rank of an outermost
// *RankError, and which it wraps of the context errors, this module's sentinels and those of collective.RegisterError.
// A text that does not fit loses its middle. Of an error whose methods panic, as those of a nil pointer may, only the text
// is kept.
func EncodeError(err error) (encoded []byte) {
	defer func() {
		if recover() != nil {
			encoded = encodeError(errors.New(fmt.Sprint(err))) // fmt survives such methods
		}
	}()
	return encodeError(err)
}

func encodeError(err error) []byte {
	rank := -1
	if e, ok := err.(*RankError); ok && e.Rank >= 0 && e.Err != nil { //nolint:errorlint // only the outermost
		rank, err = e.Rank, e.Err
	}
	b := wire.AppendInt(nil, rank)
	b = appendBlame(b, BlameOf(err))
	b = wire.AppendBytes(b, encodeSentinels(err))
	return wire.AppendBytes(b, printable.Shorten(fmt.Sprint(err), MaxErrorBytes-len(b)-binary.MaxVarintLen64))
}

func appendBlame(b []byte, blame Blame) []byte {
	b = wire.AppendBool(b, blame.Aborted)
	b = wire.AppendBool(b, blame.Lost)
	b = wire.AppendInt(b, max(blame.Rank, -1))
	return wire.AppendInt(b, max(blame.LostRank, -1))
}

func encodeSentinels(err error) (b []byte) {
	for _, key := range sentinel.In(err) {
		if len(b)+len(key.Name) < MaxErrorBytes/4 {
			b = wire.AppendBytes(wire.AppendBool(b, key.OfUser), key.Name)
		}
	}
	return b
}

// DecodeError is the inverse of [EncodeError]. It never returns nil: for other bytes, the error says that they are
// malformed.
func DecodeError(data []byte) error {
	r := wire.NewReader(data)
	readRank := func() int { return r.Int(-1, math.MaxInt) }
	rank := readRank()
	remote := &remoteError{blame: Blame{Aborted: r.Bool(), Lost: r.Bool(), Rank: readRank(), LostRank: readRank()}}
	if remote.blame.Aborted && remote.blame.Lost {
		r.Fail()
	}
	keys := wire.NewReader(r.Bytes())
	for keys.More() {
		if s := sentinel.Find(sentinel.Key{OfUser: keys.Bool(), Name: keys.Text()}); s != nil {
			remote.sentinels = append(remote.sentinels, s)
		}
	}
	remote.text = r.Text()
	if err := cmp.Or(r.Close(), keys.Close()); err != nil {
		return fmt.Errorf("an error from another rank: %w", err)
	}
	if rank < 0 {
		return remote
	}
	return &RankError{rank, remote}
}

// remoteError is what is left of an error that has come from another rank.
type remoteError struct {
	text      string
	blame     Blame
	sentinels []error
}

func (e *remoteError) Error() string { return e.text }

func (e *remoteError) Is(target error) bool {
	return slices.ContainsFunc(e.sentinels, func(s error) bool { return errors.Is(s, target) })
}
