package benchmarks

import (
	"context"
	"testing"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/vars"
)

// scopeUse is a way to push an op in a scope, whose context is scoped.
type scopeUse struct {
	name string
	push func(scoped context.Context, e *engine.Engine, scope *engine.Scope, access vars.Access) error
}

var scopeUses = []scopeUse{
	{"streamed", func(scoped context.Context, e *engine.Engine, _ *engine.Scope, access vars.Access) error {
		e.Push(scoped, empty, access)
		return nil
	}},
	{"awaited", func(scoped context.Context, e *engine.Engine, scope *engine.Scope, access vars.Access) error {
		e.Push(scoped, empty, access)
		return scope.Wait(ctx)
	}},
	{"newscope", func(scoped context.Context, e *engine.Engine, _ *engine.Scope, access vars.Access) error {
		inner, _ := e.Scope(scoped)
		e.Push(inner, empty, access)
		return nil
	}},
}

// costInScopes returns the ns for each of n ops in the innermost of some nested scopes, the final wait included.
func costInScopes(tb testing.TB, use scopeUse, depth, n int) (ns float64) {
	withEngine(tb, engine.Config{}, func(e *engine.Engine) {
		scoped, innermost := e.Scope(ctx)
		for range depth - 1 {
			scoped, innermost = e.Scope(scoped)
		}
		v := make([]vars.Var, 1024)
		run := func() error {
			for i := range n {
				if err := use.push(scoped, e, innermost, vars.Write(&v[i%len(v)])); err != nil {
					return err
				}
			}
			return innermost.Wait(ctx)
		}
		nsForEach(tb, n, run) // A first run warms the engine up, as in Measure.
		ns = nsForEach(tb, n, run)
	})
	return ns
}

// costInAwaitedBranches returns the ns for each of n ops that are pushed and awaited one by one, in turn at the ends of two
// branches of scopes, while a wait for the root of both lasts.
func costInAwaitedBranches(tb testing.TB, depth, n int) (ns float64) {
	withEngine(tb, engine.Config{}, func(e *engine.Engine) {
		inRoot, root := e.Scope(ctx)
		defer hold(inRoot, e, new(vars.Var))()
		root.Detach(func(error) {})
		branches := []context.Context{inRoot, inRoot}
		for i := range len(branches) * depth {
			branches[i%len(branches)], _ = e.Scope(branches[i%len(branches)])
		}
		v := new(vars.Var)
		ns = nsForEach(tb, n, func() error {
			for i := range n {
				e.Push(branches[i%len(branches)], empty, vars.Write(v))
				if err := e.Wait(ctx, v); err != nil {
					return err
				}
			}
			return nil
		})
	})
	return ns
}

// BenchmarkNestedScopes gives the time for an op in scopes that are nested 1 and 10,000 deep: in a stream, with a wait
// for the innermost scope after each op, with a new scope inside the innermost for each op, and in two branches.
func BenchmarkNestedScopes(b *testing.B) {
	b.Run("ops=branches", func(b *testing.B) {
		reportScaling(b, "ns", 1, 10_000, func(depth int) float64 { return costInAwaitedBranches(b, depth, scaled(50_000)) })
	})
	for _, use := range scopeUses {
		b.Run("ops="+use.name, func(b *testing.B) {
			reportScaling(b, "ns", 1, 10_000, func(depth int) float64 { return costInScopes(b, use, depth, scaled(50_000)) })
		})
	}
}
