package modelstore

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/comm/rankreport"
)

// ranks is those who save or load a checkpoint together. The zero value is one rank alone, which runs the same code.
//
// They work in rounds. In each, every rank sends rank 0 a report, or its fault in place of one. Rank 0 decides, and sends
// each rank an answer, or the same error to all. So all ranks take the same branches, a failure ends a call on all of them
// at the same round, and the next call works. Only rank 0 looks at or changes the names in the folder.
//
// All ranks must call a function that has rounds together, and then get the same outcome.
//
// The messages go from rank to rank, and not by collectives, so that rank 0 can still tell the others of a lost one.
type ranks struct {
	group   *collective.Group
	timeout time.Duration // negative: never
}

// nothing is the report or answer of a round that needs none. It is no struct{}, which gob refuses.
type nothing bool

func (r ranks) rank() int {
	if r.group == nil {
		return 0
	}
	return r.group.Rank()
}

func (r ranks) size() int {
	if r.group == nil {
		return 1
	}
	return r.group.Size()
}

// gatherAndScatter is one round. Its name must be the same on all ranks. Unless a rank has a fault, decide is called on rank 0
// with the ranks' reports, and returns their answers.
func gatherAndScatter[R, A any](r ranks, round string, report R, fault error, decide func([]R) ([]A, error)) (answer A, err error) {
	if r.group != nil {
		defer func() { rankreport.TellError(r.group, err) }()
	}
	if r.rank() != 0 {
		if err = send(r, 0, message[R]{round, report, fault}); err != nil {
			return answer, err
		}
		// The longer wait lets rank 0 give up first, and name the rank that is late.
		m, err := receive[A](r, 0, round, r.deadline(2))
		return m.body, r.withOwnFault(cmp.Or(err, m.fault), fault)
	}

	reports, err := gather(r, round, report, fault)
	answers := make([]A, r.size())
	if err == nil {
		var decided []A
		decided, err = decide(reports)
		copy(answers, decided)
	}
	for to := 1; to < r.size(); to++ {
		// The decision stands even if this rank has been lost since. The next round finds that out.
		_ = send(r, to, message[A]{round, answers[to], err})
	}
	return answers[0], err
}

// gatherAndBroadcast is a round in which all ranks get the same answer.
func gatherAndBroadcast[R, A any](r ranks, round string, report R, fault error, decide func([]R) (A, error)) (A, error) {
	return gatherAndScatter(r, round, report, fault, func(reports []R) ([]A, error) {
		answer, err := decide(reports)
		return slices.Repeat([]A{answer}, len(reports)), err
	})
}

// askFirstRank is a round in which only rank 0 has something to do.
func askFirstRank[A any](r ranks, round string, do func() (A, error)) (A, error) {
	return gatherAndBroadcast(r, round, nothing(false), nil, func([]nothing) (A, error) { return do() })
}

// agree is a round that only tells all ranks whether any has a fault.
func (r ranks) agree(round string, fault error) error {
	_, err := gatherAndBroadcast(r, round, nothing(false), fault, func([]nothing) (nothing, error) { return false, nil })
	return err
}

// gather returns all reports, or the failure of the lowest rank that has one. Even then it hears every rank.
func gather[R any](r ranks, round string, own R, fault error) (reports []R, failure error) {
	if r.group == nil {
		return []R{own}, fault
	}
	reports, failure = []R{own}, onRank(0, fault)
	deadline := r.deadline(1)
	for from := 1; from < r.size(); from++ {
		m, err := receive[R](r, from, round, deadline)
		reports = append(reports, m.body)
		failure = cmp.Or(failure, err, onRank(from, m.fault))
	}
	return reports, failure
}

func onRank(rank int, fault error) error {
	if fault == nil {
		return nil
	}
	return &collective.RankError{Rank: rank, Err: fault}
}

// withOwnFault gives a rank its own fault back as it was. The copy that has travelled wraps only sentinels.
func (r ranks) withOwnFault(err, fault error) error {
	if failure, ok := errors.AsType[*collective.RankError](err); ok && fault != nil && failure.Rank == r.rank() {
		return onRank(r.rank(), fault)
	}
	return err
}

// leave tells the other ranks that this one will come to no more rounds.
func (r ranks) leave(cause error) error {
	if r.group == nil {
		return nil
	}
	return r.group.CloseWithError(cause)
}
