package modelstore

import (
	"fmt"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/stepper"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
	"github.com/varflow/varflow/tensor"
)

// This file says how the ranks' tensors make up those of a checkpoint. A sharded tensor is the ranks' blocks of rows, in
// rank order. Any other is the same on all ranks that have it.

// shardedNames is FolderConfig.Sharded as a set.
type shardedNames map[string]bool

// has also holds for an optimizer's state of a sharded tensor, except for its scalars.
func (s shardedNames) has(name string, t *tensor.Tensor) bool {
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

func fingerprintOf(t *safetensors.Tensor) fingerprint {
	return fingerprint{t.Layout, xxh3.Hash(t.Data)}
}

func (s *saving) offer() offer {
	o := offer{Rows: map[string]safetensors.Layout{}, Replicas: s.fingerprints}
	for _, t := range s.rows {
		o.Rows[t.Name] = t.Layout
	}
	return o
}

// checkReplicas fails if saving rank 0's tensors would lose what another rank holds, as when a name is missing from Sharded.
func checkReplicas(own []*safetensors.Tensor, offers []offer) error {
	if !slices.ContainsFunc(offers, func(o offer) bool { return len(o.Replicas) > 0 }) {
		return nil
	}
	saved := map[string]fingerprint{}
	for _, t := range own {
		saved[t.Name] = fingerprintOf(t)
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

// block is a rank's place in a sharded tensor.
type block struct {
	Offset int // in bytes
	Whole  safetensors.Layout
}

// placeBlocks returns each rank's blocks.
func placeBlocks(offers []offer) ([]map[string]block, error) {
	blocks := make([]map[string]block, len(offers))
	for rank, o := range offers {
		blocks[rank] = map[string]block{}
		for name := range o.Rows {
			if _, ok := offers[0].Rows[name]; !ok {
				return nil, errNoBlock(name, 0)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(offers[0].Rows)) {
		whole, err := joinBlocks(name, offers)
		if err != nil {
			return nil, err
		}
		offset := 0
		for rank, o := range offers {
			blocks[rank][name] = block{offset, whole}
			offset += o.Rows[name].Bytes()
		}
	}
	return blocks, nil
}

func errNoBlock(name string, rank int) error {
	return fmt.Errorf("%w: rank %d lacks the sharded tensor %q: give it one, which may have no rows", collective.ErrMismatch, rank, name)
}

// joinBlocks returns the layout of a sharded tensor as a whole.
func joinBlocks(name string, offers []offer) (safetensors.Layout, error) {
	first, rows := offers[0].Rows[name], 0
	for rank, o := range offers {
		layout, ok := o.Rows[name]
		if !ok {
			return first, errNoBlock(name, rank)
		}
		if !layout.WithRows(0).Equal(first.WithRows(0)) {
			return first, fmt.Errorf("%w: the sharded tensor %q is %v on rank 0, and %v on rank %d", collective.ErrMismatch, name, first, layout, rank)
		}
		rows += layout.Shape[0]
	}
	return first.WithRows(rows), nil
}

// joinRows returns the sharded tensors as an index lists them.
func joinRows(offers []offer) (map[string]safetensors.Spelling, error) {
	blocks, err := placeBlocks(offers)
	if err != nil {
		return nil, err
	}
	tensors := map[string]safetensors.Spelling{}
	for name, b := range blocks[0] {
		if tensors[name], err = b.Whole.Spelling(); err != nil {
			return nil, fmt.Errorf("the tensor %q: %w", name, err)
		}
	}
	return tensors, nil
}
