//go:build linux || darwin

package mpi

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective/backend"
)

// interruptedContext lets a test act in the middle of a function that looks at its context.
type interruptedContext struct {
	context.Context
	interrupt func()
}

func (c interruptedContext) Err() error {
	c.interrupt()
	return c.Context.Err()
}

func TestAnAbortOutranksTheGoodbyeThatArrivesWithIt(t *testing.T) {
	g := &group{self: 1, peers: make([]peer, 2)}
	ctx := interruptedContext{t.Context(), func() {
		g.hear(notice{noticeHead{From: 0, Sent: abortNotice}, backend.ErrAborted})
		g.hear(notice{noticeHead{From: 0, Sent: 0}, backend.Lost(0, io.EOF)})
	}}
	require.ErrorIs(t, g.obstacle(ctx, []request{{peer: 0, number: 1}}), backend.ErrAborted)
}
