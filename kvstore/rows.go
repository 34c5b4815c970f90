package kvstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// PushRows is Push of a value that is zero but for some rows, and sends only those. The i-th row of src belongs at the
// i-th of indices, which are int32 or int64, and may repeat or be unsorted. With no rows it still counts as a push.
func (s *Store) PushRows(ctx context.Context, key string, src, indices *tensor.Tensor) {
	if ops.AtReplay(ctx, func(ctx context.Context) { s.PushRows(ctx, key, src, indices) }) {
		return
	}
	ctx = s.awaitRoom(ctx)
	e, invalid := s.find(key)
	if invalid = cmp.Or(invalid, e.checkIndices(indices)); invalid == nil && indices != nil && src != nil && e.dtype != 0 {
		if want := append([]int{indices.Len()}, e.shape[1:]...); src.DType() != e.dtype || !slices.Equal(src.Shape(), want) {
			invalid = fmt.Errorf("%w: %d rows of key %q are %v%v, not %v", collective.ErrMismatch, indices.Len(), key, e.dtype, want, src)
		}
	}
	e.calling.Lock()
	defer e.calling.Unlock()
	var places []int
	s.contribute(ctx, e, &contribution{
		invalid: invalid, reads: []vars.Access{vars.Read(indices), vars.Read(src)},
		check: func() (err error) {
			places, err = e.rowsAt(indices)
			return err
		},
		dense: func(stage tensor.Buffer) {
			segments, _ := e.segments(share{to: e.n}, places)
			spread(stage, src.Buffer().Bytes(), segments)
		},
		send: func(sh share, m *message, c *call) {
			var sources []segment
			m.sparse = true
			m.segments, sources = e.segments(sh, places)
			c.data = appendSegments(tensor.NewBuffer(tensor.U8, 8).Bytes()[:0], src.Buffer(), sources)
		},
	})
}

// PullRows is Pull that fetches only the rows at indices, which may repeat or be unsorted. The other rows of dst are zero.
func (s *Store) PullRows(ctx context.Context, key string, dst, indices *tensor.Tensor) {
	if ops.AtReplay(ctx, func(ctx context.Context) { s.PullRows(ctx, key, dst, indices) }) {
		return
	}
	ctx = s.awaitRoom(ctx)
	e, invalid := s.find(key, dst)
	s.pull(ctx, e, cmp.Or(invalid, e.checkIndices(indices)), []vars.Access{vars.Overwrite(dst), vars.Read(indices)}, func(clock int, done callback.Done) {
		places, err := e.rowsAt(indices)
		if err != nil {
			done(err)
			return
		}
		slices.Sort(places)
		places = slices.Compact(places)
		clear(dst.Buffer().Bytes())
		s.callShares(e, kindPull, done, func(sh share, m *message, c *call) {
			segments, _ := e.segments(sh, places)
			m.clock, m.sparse, m.segments = clock, true, segments
			c.done = func(answer []byte, _ error) {
				for _, s := range segments {
					answer = answer[copy(dst.Buffer().Slice(sh.from+s.from, sh.from+s.from+s.n).Bytes(), answer):]
				}
			}
		})
	})
}

func (e *entry) checkIndices(indices *tensor.Tensor) error {
	switch {
	case e.dtype != 0 && len(e.shape) == 0:
		return fmt.Errorf("%w: key %q is a scalar, and has no rows", collective.ErrMismatch, e.key)
	case indices != nil && indices.DType() != tensor.I32 && indices.DType() != tensor.I64:
		return fmt.Errorf("%w: key %q: the indices are %v: want int32 or int64", collective.ErrMismatch, e.key, indices)
	}
	return nil
}

func (e *entry) rowsAt(indices *tensor.Tensor) ([]int, error) {
	places := make([]int, indices.Len())
	for i := range places {
		if indices.DType() == tensor.I32 {
			places[i] = int(tensor.Data[int32](indices)[i])
		} else {
			places[i] = int(tensor.Data[int64](indices)[i])
		}
		if places[i] < 0 || places[i] >= e.shape[0] {
			return nil, fmt.Errorf("key %q has %d rows, and none numbered %d", e.key, e.shape[0], places[i])
		}
	}
	return places, nil
}

// segments returns what lies within a share of the rows at places: where in the share, and where among those rows.
func (e *entry) segments(sh share, places []int) (inShare, inRows []segment) {
	width := e.n / max(e.shape[0], 1)
	for i, row := range places {
		if from, to := max(row*width, sh.from), min((row+1)*width, sh.to); from < to {
			inShare, inRows = append(inShare, segment{from - sh.from, to - from}), append(inRows, segment{i*width + from - row*width, to - from})
		}
	}
	return inShare, inRows
}
