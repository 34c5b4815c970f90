package benchmarks

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"
	"gonum.org/v1/gonum/mat"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// tiled is the upper triangle of a symmetric matrix, in square tiles.
type tiled struct {
	blas64.General
	side, count int
	guards      []vars.Var
}

func newTiled(a *mat.SymDense, side int) *tiled {
	count := a.SymmetricDim() / side
	return &tiled{mat.DenseCopyOf(a).RawMatrix(), side, count, make([]vars.Var, count*count)}
}

func (t *tiled) tile(i, j int) (blas64.General, *vars.Var) {
	return blas64.General{Rows: t.side, Cols: t.side, Stride: t.Stride, Data: t.Data[(i*t.Stride+j)*t.side:]}, &t.guards[i*t.count+j]
}

func symmetric(g blas64.General) blas64.Symmetric {
	return blas64.Symmetric{Uplo: blas.Upper, N: g.Rows, Stride: g.Stride, Data: g.Data}
}

// factorize pushes the ops that replace t with U, where UᵀU is t.
func (t *tiled) factorize(e *engine.Engine) {
	t.eachOp(func(op ops.Op, access ...vars.Access) { e.Push(ctx, op, access...) })
}

// factorizeInALoop runs the same ops one after another, with no engine.
func (t *tiled) factorizeInALoop(tb testing.TB) {
	t.eachOp(func(op ops.Op, _ ...vars.Access) { require.NoError(tb, op.Run(ctx)) })
}

// eachOp visits the ops of the factorization, in an order in which they may run.
func (t *tiled) eachOp(visit func(ops.Op, ...vars.Access)) {
	push := func(name string, run func(), access ...vars.Access) {
		visit(ops.Op{Name: name, Run: func(context.Context) error { run(); return nil }}, access...)
	}
	for k := range t.count {
		kk, vkk := t.tile(k, k)
		visit(ops.Op{Name: "potrf", Priority: 1, Run: func(context.Context) error {
			if _, ok := lapack64.Potrf(symmetric(kk)); !ok {
				return errors.New("the matrix is not positive definite")
			}
			return nil
		}}, vars.Write(vkk))
		u := blas64.Triangular{Uplo: blas.Upper, Diag: blas.NonUnit, N: t.side, Stride: kk.Stride, Data: kk.Data}
		for j := k + 1; j < t.count; j++ {
			kj, vkj := t.tile(k, j)
			push("trsm", func() { blas64.Trsm(blas.Left, blas.Trans, 1, u, kj) }, vars.Read(vkk), vars.Write(vkj))
			for i := k + 1; i < j; i++ {
				ki, vki := t.tile(k, i)
				ij, vij := t.tile(i, j)
				push("gemm", func() { blas64.Gemm(blas.Trans, blas.NoTrans, -1, ki, kj, 1, ij) },
					vars.Read(vki), vars.Read(vkj), vars.Write(vij))
			}
			jj, vjj := t.tile(j, j)
			push("syrk", func() { blas64.Syrk(blas.Trans, -1, kj, 1, symmetric(jj)) }, vars.Read(vkj), vars.Write(vjj))
		}
	}
}

func (t *tiled) requireSameAsGonum(tb testing.TB, a *mat.SymDense) {
	var want mat.Cholesky
	require.True(tb, want.Factorize(a))
	require.True(tb, mat.EqualApprox(want.RawU(), mat.NewTriDense(t.Rows, mat.Upper, t.Data), 1e-10))
}

func positiveDefinite(n int) *mat.SymDense {
	a, random := mat.NewSymDense(n, nil), rand.New(rand.NewPCG(1, 2))
	for i := range n {
		for j := range i {
			a.SetSym(i, j, random.Float64())
		}
		a.SetSym(i, i, float64(n))
	}
	return a
}

func TestTiledCholesky(t *testing.T) {
	e, err := engine.New(engine.Config{Workers: 4})
	require.NoError(t, err)
	a := positiveDefinite(96)
	m := newTiled(a, 8)
	m.factorize(e)
	require.NoError(t, e.WaitAll(ctx))
	m.requireSameAsGonum(t, a)

	m = newTiled(a, 8)
	m.factorizeInALoop(t)
	m.requireSameAsGonum(t, a)

	a.SetSym(50, 50, -1)
	newTiled(a, 8).factorize(e)
	require.EqualError(t, e.Close(ctx), `op "potrf": the matrix is not positive definite`)
}

// BenchmarkCholesky tells apart what the tiles gain and what the engine gains. gonum's Potrf orders the same kernels in
// another way, and runs only its large products on several cores. So the engine's own peer is the loop, and -cpu 1 shows
// all three with no parallelism.
func BenchmarkCholesky(b *testing.B) {
	const side = 64 // A tile is small enough that gonum starts no goroutines of its own for it.
	a := positiveDefinite(1024)
	run := func(name string, factorize func(b *testing.B, e *engine.Engine, m *tiled)) {
		b.Run("by="+name, func(b *testing.B) {
			var m *tiled
			onEngine(b, engine.Config{}, func(e *engine.Engine) {
				for range b.N {
					// The copy runs on one core, and would hide part of the difference.
					b.StopTimer()
					m = newTiled(a, side)
					b.StartTimer()
					factorize(b, e, m)
				}
			})
			m.requireSameAsGonum(b, a)
		})
	}
	run("gonum", func(b *testing.B, _ *engine.Engine, m *tiled) {
		_, ok := lapack64.Potrf(symmetric(m.General))
		require.True(b, ok)
	})
	run("loop", func(b *testing.B, _ *engine.Engine, m *tiled) { m.factorizeInALoop(b) })
	run("varflow", func(b *testing.B, e *engine.Engine, m *tiled) {
		m.factorize(e)
		require.NoError(b, e.WaitAll(ctx))
	})
}
