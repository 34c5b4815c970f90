package kvstore_test

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/testsupport/tensortest"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/tensor"
)

var storedConfigs = map[string]kvstore.Config{
	"sync":      {Updater: perRank, Compression: kvstore.TwoBit(1)},
	"dedicated": {Servers: 1},
	"async":     {Mode: kvstore.Async, MaxStaleness: 1},
	"allreduce": {Mode: kvstore.AllReduce, Updater: perRank},
}

// inEachMode runs a body on one rank and on three, or under a launcher on its job.
func inEachMode(t *testing.T, run body) {
	for _, name := range []string{"sync", "dedicated", "async", "allreduce"} { // Processes must take them in one order.
		t.Run(name, func(t *testing.T) {
			cfg := storedConfigs[name]
			if world != nil {
				require.NoError(t, runRank(t.Context(), t, world, cfg, run))
				return
			}
			cluster(t, 1+cfg.Servers, cfg, run)
			cluster(t, 3, cfg, run)
		})
	}
}

// same waits for got, and checks it bit for bit.
func (w worker) same(ctx context.Context, want, got *tensor.Tensor) {
	w.t.Helper()
	if assert.NoError(w.t, w.e.Wait(ctx, got)) {
		assert.True(w.t, want.Like(got) && bytes.Equal(want.Buffer().Bytes(), got.Buffer().Bytes()), "want %v, and %v differs", want, got)
	}
}

func (w worker) pulls(ctx context.Context, key string, want *tensor.Tensor) {
	w.t.Helper()
	out := tensor.Zeros(want.DType(), want.Shape()...)
	w.Pull(ctx, key, out)
	w.same(ctx, want, out)
}

// storedValues returns a value of each dtype that has no arithmetic, an empty one, and one that is split over the servers.
func storedValues(seed int) map[string]*tensor.Tensor {
	values := map[string]*tensor.Tensor{
		"empty": tensortest.Noise(seed, tensor.U64, 3, 0),
		"split": tensortest.Noise(seed, tensor.I16, shapes["split"]...),
	}
	for _, dtype := range tensortest.StoredDTypes() {
		values[dtype.String()] = tensortest.Noise(seed, dtype, 3, 701)
	}
	return values
}

func TestStoredDTypesAreKeptBitForBit(t *testing.T) {
	inEachMode(t, func(ctx context.Context, w worker) {
		want, mine := storedValues(0), storedValues(w.g.Rank())
		for key, value := range mine {
			w.Broadcast(ctx, key, value, value)
		}
		for key, value := range want {
			w.same(ctx, value, mine[key])
			rows, wantRows := mine[key], tensor.Zeros(value.DType(), value.Shape()...)
			copy(wantRows.Slice(1, 2).Buffer().Bytes(), value.Slice(1, 2).Buffer().Bytes())
			w.PullRows(ctx, key, rows, tensor.Wrap([]int64{1, 1}))
			w.same(ctx, wantRows, rows)
		}

		snapshot, err := w.Snapshot(ctx)
		if assert.NoError(w.t, err) && w.g.Rank() == 0 && assert.Len(w.t, snapshot, len(want)) {
			for key, value := range want {
				w.same(ctx, value, snapshot[key])
			}
		}
		assert.NoError(w.t, w.Restore(ctx, storedValues(9)))
		for key, value := range storedValues(9) {
			w.pulls(ctx, key, value)
		}
	})
}

func TestStoredDTypesCannotBePushed(t *testing.T) {
	inEachMode(t, func(ctx context.Context, w worker) {
		for _, dtype := range tensortest.StoredDTypes() {
			for _, width := range []int{0, 2} {
				value, out := tensortest.Noise(1, dtype, 1, width), tensor.Zeros(dtype, 1, width)
				w.Init(ctx, "table", value)
				w.pulls(ctx, "table", value)
				for _, push := range []func(){
					func() { w.Push(ctx, "table", value) },
					func() { w.Push(ctx, "table", value, value) },
					func() { w.PushRows(ctx, "table", value, tensor.Wrap([]int32{0})) },
				} {
					push()
					w.Pull(ctx, "table", out)
					err := w.e.Wait(ctx, out)
					assert.ErrorIs(w.t, err, collective.ErrMismatch)
					assert.ErrorContains(w.t, err, dtype.String())
					assert.ErrorContains(w.t, err, "has no arithmetic")
				}
				snapshot, err := w.Snapshot(ctx)
				if assert.NoError(w.t, err) && w.g.Rank() == 0 {
					w.same(ctx, value, snapshot["table"])
				}
			}
		}
		w.Init(ctx, "w", filled(1, 2))
		w.Push(ctx, "w", filled(0, 2))
		out := filled(0, 2)
		w.Pull(ctx, "w", out)
		assert.NoError(w.t, w.e.Wait(ctx, out))
	})
}

func TestAnInitComparesDTypesOfOneSize(t *testing.T) {
	for _, mode := range []kvstore.Mode{kvstore.Sync, kvstore.Async, kvstore.AllReduce} {
		cluster(t, 2, kvstore.Config{Mode: mode}, func(ctx context.Context, w worker) {
			for _, other := range []tensor.DType{tensor.U8, tensor.F8E5M2} {
				x := tensor.Zeros([]tensor.DType{tensor.Bool, other}[w.g.Rank()], 3)
				w.Broadcast(ctx, "x", x, x)
				err := w.e.Wait(ctx, x)
				assert.ErrorIs(w.t, err, collective.ErrMismatch)
				assert.ErrorContains(w.t, err, "bool[3]")
				assert.ErrorContains(w.t, err, other.String()+"[3]")
			}
		})
	}
}
