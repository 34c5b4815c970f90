package modelstore

import (
	"fmt"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/kvstore/modelstore/internal/format"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
	"github.com/varflow/varflow/tensor"
)

// This file says how the ranks' tensors make up those of a checkpoint. A sharded tensor is the ranks' rows, in
// rank order. Any other is the same on all ranks that have it.

// shardedNames is FolderConfig.Sharded as a set.
type shardedNames map[string]bool

// splits tells whether the ranks each hold some rows of a tensor. That goes for an optimizer's state of a sharded tensor
// too, except for its scalars. One rank alone has all rows, and saves them as it does any tensor.
func (s shardedNames) splits(r ranks, name string, t *tensor.Tensor) bool {
	if r.size() == 1 {
		return false
	}
	key, isState := stepper.StateKey(name)
	return s[name] || (isState && s[key] && len(t.Shape()) > 0)
}

// check returns an error for a tensor that can be neither saved nor loaded.
func (s shardedNames) check(tensors map[string]*tensor.Tensor) error {
	for name, t := range tensors {
		switch {
		case t == nil:
			return fmt.Errorf("the tensor %q is nil", name)
		case s[name] && len(t.Shape()) == 0:
			return fmt.Errorf("the tensor %q is a scalar, and has no rows to shard", name)
		}
	}
	return nil
}

// offer is what a rank has to save or to load.
type offer struct {
	Rows     map[string]safetensors.Layout
	Replicas map[string]fingerprint
}

// fingerprint stands for the value of a tensor.
type fingerprint struct {
	Layout safetensors.Layout
	Hash   uint64
}

func (s *saving) offer() offer {
	o := offer{Rows: map[string]safetensors.Layout{}, Replicas: s.fingerprints}
	for _, t := range s.rows {
		o.Rows[t.Name] = t.Layout
	}
	return o
}

// checkReplicas fails if saving rank 0's tensors would lose what another rank holds, as when a name is missing from Sharded.
// own is rank 0's copy, and so is on the host.
func checkReplicas(own []*safetensors.Tensor, offers []offer) error {
	if !slices.ContainsFunc(offers, func(o offer) bool { return len(o.Replicas) > 0 }) {
		return nil
	}
	saved := map[string]fingerprint{}
	for _, t := range own {
		saved[t.Name] = fingerprint{t.Layout, xxh3.Hash(t.Data.Bytes())}
	}
	for rank, o := range offers {
		for _, name := range slices.Sorted(maps.Keys(o.Replicas)) {
			switch first, ok := saved[name]; {
			case !ok:
				return fmt.Errorf("%w: rank %d has the tensor %q, which is not Sharded, and rank 0 lacks it", collective.ErrMismatch, rank, name)
			case first.Hash != o.Replicas[name].Hash || !first.Layout.Equal(o.Replicas[name].Layout):
				return fmt.Errorf("%w: the tensor %q differs between ranks 0 and %d: name it in Sharded, or give it on rank 0 alone",
					collective.ErrMismatch, name, rank)
			}
		}
	}
	return nil
}

// rowRange says where a rank's rows are in a sharded tensor.
type rowRange struct {
	Offset int // in bytes
	Global safetensors.Layout
}

// assignRows returns, for each rank, where its rows are in each sharded tensor.
func assignRows(offers []offer) ([]map[string]rowRange, error) {
	rowRanges := make([]map[string]rowRange, len(offers))
	for rank, o := range offers {
		rowRanges[rank] = map[string]rowRange{}
		for name := range o.Rows {
			if _, ok := offers[0].Rows[name]; !ok {
				return nil, errNoRows(name, 0)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(offers[0].Rows)) {
		global, err := globalLayout(name, offers)
		if err != nil {
			return nil, err
		}
		offset := 0
		for rank, o := range offers {
			rowRanges[rank][name] = rowRange{offset, global}
			offset += o.Rows[name].Bytes()
		}
	}
	return rowRanges, nil
}

func errNoRows(name string, rank int) error {
	return fmt.Errorf("%w: rank %d lacks the sharded tensor %q: give it one, which may have no rows", collective.ErrMismatch, rank, name)
}

// globalLayout returns the layout of a sharded tensor with the rows of all ranks.
func globalLayout(name string, offers []offer) (safetensors.Layout, error) {
	first, rows := offers[0].Rows[name], 0
	for rank, o := range offers {
		layout, ok := o.Rows[name]
		if !ok {
			return first, errNoRows(name, rank)
		}
		if !layout.WithRows(0).Equal(first.WithRows(0)) {
			return first, fmt.Errorf("%w: the sharded tensor %q is %v on rank 0, and %v on rank %d", collective.ErrMismatch, name, first, layout, rank)
		}
		rows += layout.Shape[0]
	}
	return first.WithRows(rows), nil
}

// shardedLayouts returns the sharded tensors as an index lists them.
func shardedLayouts(offers []offer) ([]format.ShardedTensor, error) {
	rowRanges, err := assignRows(offers)
	if err != nil {
		return nil, err
	}
	var tensors []format.ShardedTensor
	for name, b := range rowRanges[0] {
		inFile, err := b.Global.FileLayout()
		if err != nil {
			return nil, fmt.Errorf("the tensor %q: %w", name, err)
		}
		tensors = append(tensors, format.ShardedTensor{Name: name, FileLayout: inFile})
	}
	return tensors, nil
}
