package engine_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
)

// nestScopes returns scopes from the outermost to the innermost, and the context of each.
func nestScopes(e *engine.Engine, depth int) (contexts []context.Context, scopes []*engine.Scope) {
	ctx := bg
	for range depth {
		var scope *engine.Scope
		ctx, scope = e.Scope(ctx)
		contexts, scopes = append(contexts, ctx), append(scopes, scope)
	}
	return contexts, scopes
}

func TestEveryScopeAroundAnOpWaitsForItAndHearsItsFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := start(t, engine.Config{})
		contexts, scopes := nestScopes(e, 10_000)
		const at = 9000
		done := hold(contexts[at], e, "deep")
		require.NoError(t, scopes[at+1].Wait(bg))

		var heard [3]callback.Future
		for i, depth := range []int{0, 5000, at} {
			callback.Go(heard[i].Done, func() error { return scopes[depth].Wait(bg) })
		}
		synctest.Wait()
		done(errBoom)
		for i := range heard {
			requireFailure(t, heard[i].Wait(bg), "deep", errBoom)
		}
		requireFailure(t, scopes[1].Wait(bg), "deep", errBoom)
		require.NoError(t, scopes[0].Wait(bg), "a scope returns a failure once")
		require.NoError(t, scopes[at+1].Wait(bg))
	})
}

func TestWaitsAtRandomDepthsSeeTheOpsWithin(t *testing.T) {
	const depth, rounds = 200, 500
	e := start(t, engine.Config{Workers: 4})
	contexts, scopes := nestScopes(e, depth)
	var all sync.WaitGroup
	for seed := range uint64(4) {
		all.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range rounds {
				inner, ran := random.IntN(depth), false
				e.Push(contexts[inner], doing("", func() { ran = true }))
				assert.NoError(t, scopes[random.IntN(inner+1)].Wait(bg))
				assert.True(t, ran)
			}
		})
	}
	all.Wait()
}

func TestAFailureThatAnOpPassesOnIsListedOnce(t *testing.T) {
	e := start(t, engine.Config{})
	ctx, outer := e.Scope(bg)
	e.Push(ctx, ops.Op{Name: "parent", Run: func(ctx context.Context) error {
		inScope, inner := e.Scope(ctx)
		e.Push(inScope, returning("child", errBoom))
		return inner.Wait(ctx)
	}})
	require.EqualError(t, outer.Wait(bg), `op "parent": op "child": boom`)
}
