package kvstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// PushRows is Push of a value that is zero but for some rows, and sends only those. The i-th of rows belongs at the
// i-th of ids, which are int32 or int64, and may repeat or be unsorted. With no rows it still counts as a push.
func (s *Store) PushRows(ctx context.Context, key string, ids, rows *tensor.Tensor) {
	e, invalid := s.find(key)
	if invalid = cmp.Or(invalid, e.checkIDs(ids)); invalid == nil && ids != nil && rows != nil && e.dtype != 0 {
		if want := append([]int{ids.Len()}, e.shape[1:]...); rows.DType() != e.dtype || !slices.Equal(rows.Shape(), want) {
			invalid = fmt.Errorf("%w: %d rows of key %q are %v%v, not %v", collective.ErrMismatch, ids.Len(), key, e.dtype, want, rows)
		}
	}
	e.calling.Lock()
	defer e.calling.Unlock()
	var places []int
	s.contribute(ctx, e, &contribution{
		invalid: invalid, reads: []vars.Access{vars.Read(ids), vars.Read(rows)},
		check: func() (err error) {
			places, err = e.rowsAt(ids)
			return err
		},
		dense: func() {
			segments, _ := e.segments(share{to: e.n}, places)
			spread(e.stage.Buffer(), rows.Buffer().Bytes(), segments)
		},
		send: func(sh share, m *message, c *call) {
			var sources []segment
			m.sparse = true
			m.segments, sources = e.segments(sh, places)
			c.data = appendSegments(tensor.NewBuffer(tensor.U8, 8).Bytes()[:0], rows.Buffer(), sources)
		},
	})
}

// PullRows is Pull that fetches only the rows at ids, which may repeat or be unsorted. The other rows of out are zero.
func (s *Store) PullRows(ctx context.Context, key string, out, ids *tensor.Tensor) {
	e, invalid := s.find(key, out)
	s.pull(ctx, e, cmp.Or(invalid, e.checkIDs(ids)), []vars.Access{vars.Overwrite(out), vars.Read(ids)}, func(clock int, done callback.Done) {
		places, err := e.rowsAt(ids)
		if err != nil {
			done(err)
			return
		}
		slices.Sort(places)
		places = slices.Compact(places)
		clear(out.Buffer().Bytes())
		s.callShares(e, kindPull, done, func(sh share, m *message, c *call) {
			segments, _ := e.segments(sh, places)
			m.clock, m.sparse, m.segments = clock, true, segments
			c.done = func(answer []byte, _ error) {
				for _, s := range segments {
					answer = answer[copy(out.Buffer().Slice(sh.from+s.from, sh.from+s.from+s.n).Bytes(), answer):]
				}
			}
		})
	})
}

func (e *entry) checkIDs(ids *tensor.Tensor) error {
	switch {
	case e.dtype != 0 && len(e.shape) == 0:
		return fmt.Errorf("%w: key %q is a scalar, and has no rows", collective.ErrMismatch, e.key)
	case ids != nil && ids.DType() != tensor.I32 && ids.DType() != tensor.I64:
		return fmt.Errorf("%w: key %q: the ids are %v: want int32 or int64", collective.ErrMismatch, e.key, ids)
	}
	return nil
}

func (e *entry) rowsAt(ids *tensor.Tensor) ([]int, error) {
	places := make([]int, ids.Len())
	for i := range places {
		if ids.DType() == tensor.I32 {
			places[i] = int(tensor.Data[int32](ids)[i])
		} else {
			places[i] = int(tensor.Data[int64](ids)[i])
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
