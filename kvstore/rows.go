package kvstore

import (
	"cmp"
	"context"
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/summation"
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
	ctx = s.awaitCapacity(ctx)
	k := s.lockKey(key)
	defer k.callMu.Unlock()
	p := newPushCall(s, k, src)
	p.indices = indices
	p.invalid = cmp.Or(p.invalid, p.entry.checkRows(src, indices))
	p.start(ctx, k, vars.Read(indices))
}

// packRows makes the bodies of a push of rows.
func (p *pushCall) packRows() (err error) {
	if p.rows, err = p.selectRows(p.indices); err != nil {
		return err
	}
	src, err := staging.ToHost(p.core.copyContext, p.values[0].Buffer())
	if err != nil {
		return err
	}
	for i, sh := range p.entry.shares {
		body, rows := p.rows.Pack(sh.Share, src)
		p.requests[i].Body, p.asks[i].Encoding = body, summation.Encoding{Sparse: true, Rows: rows}
	}
	return nil
}

// PullRows is Pull that fetches only the rows at indices, which may repeat or be unsorted. The other rows of dst are zero.
// [Store.LookUpRows] needs no tensor of the key's size.
func (s *Store) PullRows(ctx context.Context, key string, dst, indices *tensor.Tensor) {
	if !ops.AtReplay(ctx, func(ctx context.Context) { s.PullRows(ctx, key, dst, indices) }) {
		s.pullRows(ctx, key, &pullRowsCall{dst: dst, indices: indices})
	}
}

// LookUpRows is Pull into a tensor of only some rows: the i-th row of dst becomes the key's row at the i-th of indices.
// These are int32 or int64, and may repeat or be unsorted.
func (s *Store) LookUpRows(ctx context.Context, key string, dst, indices *tensor.Tensor) {
	if !ops.AtReplay(ctx, func(ctx context.Context) { s.LookUpRows(ctx, key, dst, indices) }) {
		s.pullRows(ctx, key, &pullRowsCall{dst: dst, indices: indices, looksUp: true})
	}
}

// pullRowsCall fetches some rows of a key. It writes dst only once it has all of them.
type pullRowsCall struct {
	call
	clock        int
	dst, indices *tensor.Tensor
	looksUp      bool // dst has a row for each index, and not the key's shape
	rows         layout.Selection
}

func (s *Store) pullRows(ctx context.Context, key string, p *pullRowsCall) {
	ctx = s.awaitCapacity(ctx)
	k := s.lockKey(key)
	defer k.callMu.Unlock()
	p.begin(s, k)
	p.clock, p.keepOnFailure = k.latest.clock, s.keepOnFailure
	if p.looksUp {
		p.invalid = cmp.Or(p.invalid, p.entry.checkRows(p.dst, p.indices))
	} else {
		p.invalid = cmp.Or(p.invalid, p.entry.checkFits(p.dst), p.entry.checkIndices(p.indices))
	}
	where := prepareOnWorker
	if staging.AnyOnDevice(p.indices) {
		where = prepareOnCopyQueue
	}
	access := append(s.pullAccesses(k, p.dst), vars.Read(p.indices))
	p.submitOp(ctx, p, k.callNameLocked(verbPull), where, access)
}

func (p *pullRowsCall) prepare() (_ agree.Offer, err error) {
	p.rows, err = p.selectRows(p.indices)
	return agree.Offer{}, err
}

func (p *pullRowsCall) proceed(agreement) {
	e := p.entry
	ask := &protocol.Pull{Key: e.key.name, Clock: p.clock, Sparse: true}
	// These are not the call's own requests, since their answers do not go to dst, and so do not count as written.
	requests := e.newRequests(p.priority)
	indexes, answers := make([]layout.Index, len(requests)), make([]tensor.Buffer, len(requests))
	for i, sh := range e.shares {
		indexes[i] = p.rows.Index(sh.Share)
		answers[i] = tensor.NewBuffer(e.DType, indexes[i].Len())
		requests[i].Ask, requests[i].Body, requests[i].Answer = ask, indexes[i].Numbers(), answers[i].Bytes()
	}
	p.core.send(requests, func(err error) {
		switch {
		case err != nil:
			p.end(err)
		case p.dst.OnDevice():
			p.uploadAndEnd([]*tensor.Tensor{p.dst}, func(ctx context.Context) error { return p.upload(ctx, indexes, answers) })
		default:
			withoutBlocking(staging.Size(p.dst.Buffer()), func() {
				p.write(p.dst.Buffer(), indexes, answers)
				p.end(nil)
			})
		}
	})
}

// write takes the rows that were asked of each server, and its answer. dst is on the host.
func (p *pullRowsCall) write(dst tensor.Buffer, indexes []layout.Index, answers []tensor.Buffer) {
	if !p.looksUp {
		clear(dst.Bytes())
	}
	for i, index := range indexes {
		if p.looksUp {
			p.rows.Unpack(index.Share, dst, answers[i])
		} else {
			index.Spread(dst, answers[i])
		}
	}
}

// upload is write for a tensor on a device. Only the rows that were asked for go there.
func (p *pullRowsCall) upload(ctx context.Context, indexes []layout.Index, answers []tensor.Buffer) error {
	dst := p.dst.Buffer()
	if p.looksUp {
		// The rows are put in order on the host, since one long copy costs a device less than one for each row.
		rows := tensor.NewBuffer(dst.DType(), dst.Len())
		p.write(rows, indexes, answers)
		return staging.Copy(ctx, dst, rows)
	}
	if err := staging.Clear(ctx, dst); err != nil {
		return err
	}
	var batch staging.Batch
	for i, index := range indexes {
		share, from := index.Share.Of(dst), 0
		for run := range index.JoinedRuns() {
			batch.Copy(run.Of(share), answers[i].Slice(from, from+run.Len()))
			from += run.Len()
		}
	}
	return batch.Flush(ctx)
}

func (e *entry) checkIndices(indices *tensor.Tensor) error {
	switch {
	case e.DType != 0 && len(e.Shape) == 0:
		return fmt.Errorf("%w: key %q is a scalar, and has no rows", collective.ErrMismatch, e.key.name)
	case indices != nil && indices.DType() != tensor.I32 && indices.DType() != tensor.I64:
		return fmt.Errorf("%w: key %q: the indices are %v: want int32 or int64", collective.ErrMismatch, e.key.name, indices)
	}
	return nil
}

// checkRows is checkFits for a tensor that has one row for each of indices.
func (e *entry) checkRows(rows, indices *tensor.Tensor) error {
	if err := e.checkIndices(indices); err != nil || rows == nil || indices == nil || e.DType == 0 {
		return err
	}
	if want := e.WithRows(indices.Len()); !want.Fits(rows) {
		return fmt.Errorf("%w: %d rows of key %q are %v, not %v", collective.ErrMismatch, indices.Len(), e.key.name, want, rows)
	}
	return nil
}

func (c *call) selectRows(indices *tensor.Tensor) (layout.Selection, error) {
	numbers, err := staging.ToHost(c.core.copyContext, indices.Buffer())
	if err != nil {
		return nil, err
	}
	rows, err := layout.Select(numbers, c.entry.Shape[0])
	if err != nil {
		return nil, fmt.Errorf("key %q %w", c.entry.key.name, err)
	}
	return rows, nil
}
