package modelstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/tensor"
)

// ranks is those who save or load a checkpoint together. The zero value is one rank alone, which runs the same code.
//
// They work in steps. In each, every rank sends rank 0 a report, or its fault in place of one. Rank 0 decides, and sends
// each rank an answer, or the same error to all. So all ranks take the same turns, a failure ends a call on all of them
// at the same step, and the next call works. Only rank 0 looks at or changes the names in the folder.
//
// The messages go from rank to rank, and not by collectives, so that rank 0 can still tell the others of a lost one.
type ranks struct {
	group   *collective.Group
	timeout time.Duration // negative: never
}

// nothing is the report or answer of a step that needs none. It is no struct{}, which gob refuses.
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

// consultEach is one step. Its name must be the same on all ranks. Unless a rank has a fault, decide is called on rank 0
// with the ranks' reports, and returns their answers.
func consultEach[R, A any](r ranks, step string, report R, fault error, decide func([]R) ([]A, error)) (answer A, err error) {
	if r.rank() != 0 {
		if err = send(r, 0, message[R]{step, report, fault}); err != nil {
			return answer, err
		}
		// The longer wait lets rank 0 give up first, and name the rank that is late.
		m, err := receive[A](r, 0, step, r.deadline(2))
		return m.body, r.withOwnFault(cmp.Or(err, m.fault), fault)
	}

	reports, err := gather(r, step, report, fault)
	answers := make([]A, r.size())
	if err == nil {
		var decided []A
		decided, err = decide(reports)
		copy(answers, decided)
	}
	for to := 1; to < r.size(); to++ {
		// The decision stands even if this rank has been lost since. The next step finds that out.
		_ = send(r, to, message[A]{step, answers[to], err})
	}
	return answers[0], err
}

// consult is a step in which all ranks get the same answer.
func consult[R, A any](r ranks, step string, report R, fault error, decide func([]R) (A, error)) (A, error) {
	return consultEach(r, step, report, fault, func(reports []R) ([]A, error) {
		answer, err := decide(reports)
		return slices.Repeat([]A{answer}, len(reports)), err
	})
}

// askFirstRank is a step in which only rank 0 has something to do.
func askFirstRank[A any](r ranks, step string, do func() (A, error)) (A, error) {
	return consult(r, step, nothing(false), nil, func([]nothing) (A, error) { return do() })
}

// agree is a step that only tells all ranks whether any has a fault.
func (r ranks) agree(step string, fault error) error {
	_, err := consult(r, step, nothing(false), fault, func([]nothing) (nothing, error) { return false, nil })
	return err
}

// gather returns all reports, or the failure of the lowest rank that has one. Even then it hears every rank.
func gather[R any](r ranks, step string, own R, fault error) (reports []R, failure error) {
	if r.group == nil {
		return []R{own}, fault
	}
	reports, failure = []R{own}, onRank(0, fault)
	deadline := r.deadline(1)
	for from := 1; from < r.size(); from++ {
		m, err := receive[R](r, from, step, deadline)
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

// leave tells the other ranks that this one will take no more steps.
func (r ranks) leave(cause error) error {
	if r.group == nil {
		return nil
	}
	return r.group.CloseWithError(cause)
}

// deadline returns the time after so many time-outs, or the zero time for never.
func (r ranks) deadline(timeouts int) time.Time {
	if r.timeout < 0 {
		return time.Time{}
	}
	deadline := time.Now()
	for range timeouts { // a product could overflow
		deadline = deadline.Add(r.timeout)
	}
	return deadline
}

// waitingFor returns the context of a call on the group. When it ends, the group is aborted on all ranks, with its cause.
func (r ranks) waitingFor(peer int, step string, deadline time.Time) (context.Context, context.CancelFunc) {
	if deadline.IsZero() {
		return context.WithCancel(context.Background())
	}
	cause := fmt.Errorf("rank %d has not come to %s within the StallTimeout of %v: %w", peer, step, r.timeout, context.DeadlineExceeded)
	return context.WithDeadlineCause(context.Background(), deadline, cause)
}

// message is a report or an answer.
type message[T any] struct {
	step  string
	body  T
	fault error
}

func send[T any](r ranks, to int, m message[T]) error {
	var body bytes.Buffer
	if m.fault == nil {
		m.fault = gob.NewEncoder(&body).Encode(m.body)
	}
	var fault []byte
	if m.fault != nil {
		fault = backend.EncodeError(m.fault)
	}
	data := wire.AppendBytes(wire.AppendBytes(wire.AppendBytes(nil, m.step), fault), body.Bytes())

	ctx, cancel := r.waitingFor(to, m.step, r.deadline(2))
	defer cancel()
	return r.group.Send(ctx, tensor.BufferOf(data), to)
}

func receive[T any](r ranks, from int, step string, deadline time.Time) (m message[T], err error) {
	ctx, cancel := r.waitingFor(from, step, deadline)
	defer cancel()
	var data []byte
	if err := r.group.RecvFunc(ctx, from, func(_ tensor.DType, n int) (tensor.Buffer, error) {
		data = make([]byte, n)
		return tensor.BufferOf(data), nil
	}); err != nil {
		return m, err
	}
	fields := wire.NewReader(data)
	m.step = fields.Text()
	fault, body := fields.Bytes(), fields.Bytes()
	switch err := fields.Close(); {
	case err != nil:
		return m, err
	case len(fault) > 0:
		m.fault = backend.DecodeError(fault)
		return m, nil
	case m.step != step:
		return m, fmt.Errorf("%w: rank %d is at %s, and rank %d at %s", collective.ErrMismatch, r.rank(), step, from, m.step)
	}
	return m, gob.NewDecoder(bytes.NewReader(body)).Decode(&m.body)
}
