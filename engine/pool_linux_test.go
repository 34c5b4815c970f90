package engine_test

import (
	"context"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
)

func TestLockThread(t *testing.T) {
	var initThread int
	e := start(t, engine.Config{Pools: map[string]engine.Pool{"gpu": {LockThread: true, Init: func(int) error {
		initThread = syscall.Gettid()
		return nil
	}}}})
	for range 200 {
		e.Push(bg, ops.Op{Pool: "gpu", Run: func(context.Context) error {
			runtime.Gosched()
			assert.Equal(t, initThread, syscall.Gettid())
			return nil
		}})
		e.Push(bg, doing("other", func() { assert.NotEqual(t, initThread, syscall.Gettid()) }))
		require.NoError(t, e.WaitAll(bg))
	}
}
