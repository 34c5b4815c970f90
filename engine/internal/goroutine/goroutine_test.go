package goroutine_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine/internal/goroutine"
)

// currentAtDepth makes the stack grow, and so move, before it asks for the ID.
func currentAtDepth(depth int) goroutine.ID {
	if depth == 0 {
		return goroutine.Current()
	}
	return currentAtDepth(depth - 1)
}

func TestCurrentIsStableAndDiffersBetweenLiveGoroutines(t *testing.T) {
	const goroutines = 50
	ids := make(chan goroutine.ID)
	finish := make(chan struct{})
	var g goroutine.Group
	defer g.Wait()
	defer close(finish)
	for range goroutines {
		g.Go(func() {
			id := goroutine.Current()
			ids <- id
			<-finish // it may go on on another thread
			assert.Equal(t, id, currentAtDepth(2000))
		})
	}
	seen := map[goroutine.ID]bool{goroutine.Current(): true}
	for range goroutines {
		seen[<-ids] = true
	}
	require.Len(t, seen, goroutines+1)
	require.NotContains(t, seen, goroutine.ID(0))
}

func TestWaitCoversAGoroutineThatStartsDuringIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g goroutine.Group
		g.Wait()
		finishOne := make(chan struct{})
		g.Go(func() { <-finishOne })
		var returned atomic.Bool
		go func() {
			g.Wait()
			returned.Store(true)
		}()
		synctest.Wait()

		g.Go(func() { <-finishOne })
		for _, want := range []bool{false, true} {
			finishOne <- struct{}{}
			synctest.Wait()
			assert.Equal(t, want, returned.Load())
		}
	})
}
