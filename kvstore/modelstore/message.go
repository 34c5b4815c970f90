package modelstore

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/tensor"
)

// This file carries the messages of a round from one rank to another.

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
func (r ranks) waitingFor(peer int, round string, deadline time.Time) (context.Context, context.CancelFunc) {
	if deadline.IsZero() {
		return context.WithCancel(context.Background())
	}
	cause := fmt.Errorf("rank %d has not come to %s within the StallTimeout of %v: %w", peer, round, r.timeout, context.DeadlineExceeded)
	return context.WithDeadlineCause(context.Background(), deadline, cause)
}

// message is a report or an answer.
type message[T any] struct {
	round string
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
	data := wire.AppendBytes(wire.AppendBytes(wire.AppendBytes(nil, m.round), fault), body.Bytes())

	ctx, cancel := r.waitingFor(to, m.round, r.deadline(2))
	defer cancel()
	return r.group.Send(ctx, tensor.BufferOf(data), to)
}

func receive[T any](r ranks, from int, round string, deadline time.Time) (m message[T], err error) {
	ctx, cancel := r.waitingFor(from, round, deadline)
	defer cancel()
	var data []byte
	if err := r.group.RecvFunc(ctx, from, func(_ tensor.DType, n int) (tensor.Buffer, error) {
		data = make([]byte, n)
		return tensor.BufferOf(data), nil
	}); err != nil {
		return m, err
	}
	fields := wire.NewReader(data)
	m.round = fields.Text()
	fault, body := fields.Bytes(), fields.Bytes()
	switch err := fields.Close(); {
	case err != nil:
		return m, err
	case len(fault) > 0:
		m.fault = backend.DecodeError(fault)
		return m, nil
	case m.round != round:
		return m, fmt.Errorf("%w: rank %d is at %s, and rank %d at %s", collective.ErrMismatch, r.rank(), round, from, m.round)
	}
	return m, gob.NewDecoder(bytes.NewReader(body)).Decode(&m.body)
}
