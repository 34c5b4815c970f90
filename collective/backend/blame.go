package backend

import "errors"

// Blame is what an error says about the end of a group, and whose doing that was. It survives [EncodeError].
type Blame struct {
	// Aborted says that the group was aborted, and Lost that a rank is gone. At most one is set, although errors.Is may
	// find both sentinels: a rank can abort because of a loss, and can leave because some other group was aborted.
	Aborted, Lost bool
	// Rank is the rank that aborted or was lost. For any other error it is that of the outermost [RankError].
	// It is -1 if the error names none.
	Rank int
	// LostRank is the rank that was lost, also where that loss is only the cause of an abort. Otherwise it is -1.
	LostRank int
}

// BlameOf reads an error's structure, and never its text. The outermost of [ErrAborted] and [ErrRankLost] decides.
func BlameOf(err error) Blame {
	blame := Blame{Rank: -1, LostRank: -1}
	decided := false
	for queue := []wrapped{{err, -1}}; len(queue) > 0; queue = queue[1:] {
		own := queue[0].ownBlame()
		if !decided && (own.Aborted || own.Lost) {
			blame.Aborted, blame.Lost, blame.Rank = own.Aborted, own.Lost, own.Rank
			decided = true
		}
		if !decided && blame.Rank < 0 {
			blame.Rank = own.Rank
		}
		if blame.LostRank < 0 {
			blame.LostRank = own.LostRank
		}
		queue = queue[0].appendCauses(queue)
	}
	return blame
}

// wrapped is an error inside another, with the rank of the nearest RankError around it, or -1.
type wrapped struct {
	err  error
	rank int
}

// ownBlame is the blame of the error itself, without those that it wraps.
func (w wrapped) ownBlame() Blame {
	own := Blame{Rank: w.rank, LostRank: -1}
	switch err := w.err.(type) { //nolint:errorlint // BlameOf does the unwrapping
	case *RankError:
		own.Rank = err.Rank
	case *remoteError:
		own = err.blame
		if own.Rank < 0 {
			own.Rank = w.rank
		}
	default:
		own.Aborted = w.is(ErrAborted)
		own.Lost = !own.Aborted && w.is(ErrRankLost)
	}
	if own.Lost && own.LostRank < 0 {
		own.LostRank = own.Rank
	}
	return own
}

// is does what errors.Is does for one error, without unwrapping it.
func (w wrapped) is(target error) bool {
	if err, ok := w.err.(interface{ Is(error) bool }); ok && err.Is(target) {
		return true
	}
	return w.err == target //nolint:errorlint // BlameOf does the unwrapping
}

func (w wrapped) appendCauses(queue []wrapped) []wrapped {
	switch err := w.err.(type) { //nolint:errorlint // this is the unwrapping
	case *RankError:
		return append(queue, wrapped{err.Err, err.Rank})
	case interface{ Unwrap() []error }:
		for _, cause := range err.Unwrap() {
			queue = append(queue, wrapped{cause, w.rank})
		}
		return queue
	}
	if cause := errors.Unwrap(w.err); cause != nil {
		queue = append(queue, wrapped{cause, w.rank})
	}
	return queue
}
