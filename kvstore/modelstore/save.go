package modelstore

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/kvstore/modelstore/internal/directory"
	"github.com/varflow/varflow/kvstore/modelstore/internal/format"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
)

// saving is one rank's side of one save. Its rounds are:
//
//  1. Each rank offers what it has. Rank 0 checks that the offers fit together, and makes an unfinished file.
//  2. Each rank that has rows writes them into its shard. Once all have, rank 0 writes the other tensors and the list of
//     the shards into that file, and gives it its name. From that rename on, the checkpoint exists.
//  3. Together they check the checkpoints that are to remain, and rank 0 removes the older ones.
type saving struct {
	sharedFolder
	keep      int
	iteration int
	metadata  map[string]string

	rows []*safetensors.Tensor // this rank's rows of the sharded tensors, or its runs of their elements
	// replicated is the other tensors. Rank 0 writes them, and the other ranks only show that they hold the same.
	replicated   []*safetensors.Tensor
	fingerprints map[string]fingerprint // of replicated, on those ranks
	onDevice     staging.DeviceTensors  // among rows and replicated, until they have been copied

	// Only rank 0 has these.
	draft  *directory.Draft // until it is published
	shards *format.Shards
}

// collect notes what c has, and copies no data.
func (s *saving) collect(c *Checkpoint, sharded shardedNames) error {
	if c == nil {
		return errors.New("the checkpoint is nil")
	}
	s.iteration, s.metadata = c.Iteration, maps.Clone(c.Metadata)
	if err := errors.Join(s.checkLabels(), sharded.check(c.Tensors)); err != nil {
		return err
	}
	for name, t := range c.Tensors {
		if err := safetensors.CheckName(name); err != nil {
			return fmt.Errorf("the tensor %q: %w", name, err)
		}
		taken := &safetensors.Tensor{Name: name, Layout: safetensors.LayoutOf(t), Data: t.Buffer()}
		if sharded.splits(s.ranks, name, t) {
			s.rows = append(s.rows, taken)
		} else {
			s.replicated = append(s.replicated, taken)
		}
	}
	s.onDevice = staging.DeviceTensorsOf(c.Tensors)
	return nil
}

// checkLabels returns an error unless a checkpoint can have this iteration and this metadata.
func (s *saving) checkLabels() error {
	if s.iteration < 0 {
		return fmt.Errorf("cannot save iteration %d", s.iteration)
	}
	return format.CheckMetadata(s.metadata)
}

// run goes through all rounds. If this rank has a fault, it only tells the others.
func (s *saving) run(fault error) (path string, err error) {
	return s.runWith(func() (string, error) {
		return gatherAndBroadcast(s.ranks, fmt.Sprint("Save of iteration ", s.iteration), s.offer(), fault, s.begin)
	})
}

// runWith goes through the given first round, which must end in makeDraft on rank 0, and then through the others.
func (s *saving) runWith(firstRound func() (shardFolder string, err error)) (path string, err error) {
	entry := directory.EntryFor(s.iteration)
	path = entry.Path(s.dir)
	if err := s.write(firstRound); err != nil {
		return "", fmt.Errorf("modelstore: saving %s: %w", path, err)
	}
	if err := s.prune(entry, s.keep); err != nil {
		return path, fmt.Errorf("modelstore: %s is saved, but older checkpoints may remain: %w", path, err)
	}
	return path, nil
}

func (s *saving) write(firstRound func() (shardFolder string, err error)) error {
	defer func() {
		if s.draft != nil {
			s.draft.Discard()
		}
	}()
	shardFolder, err := firstRound()
	if err != nil {
		return err
	}
	var shard format.Shard
	var fault error
	if len(s.rows) > 0 {
		shard, fault = s.writeShard(shardFolder)
	}
	_, err = gatherAndBroadcast(s.ranks, "the end of a save", shard, fault, s.publish)
	return err
}

// begin runs on rank 0, and is makeDraft for offers that fit together.
func (s *saving) begin(offers []offer) (shardFolder string, err error) {
	if err := checkReplicas(s.replicated, offers); err != nil {
		return "", err
	}
	sharded, err := shardedLayouts(offers)
	if err != nil {
		return "", err
	}
	return s.makeDraft(sharded)
}

// makeDraft runs on rank 0. It returns the name of the folder for the shards, or "" if no tensor is sharded.
func (s *saving) makeDraft(sharded []format.ShardedTensor) (shardFolder string, err error) {
	s.draft, err = directory.NewDraft(s.dir, s.iteration, inspect)
	if err != nil || len(sharded) == 0 {
		return "", err
	}
	s.shards = &format.Shards{Tensors: sharded}
	s.shards.Folder, err = s.draft.MakeShardFolder()
	return s.shards.Folder, err
}

func (s *saving) writeShard(shardFolder string) (format.Shard, error) {
	shard := format.Shard{Name: fmt.Sprintf("rank-%05d.safetensors", s.ranks.rank()), Runs: make([]format.Run, len(s.rows))}
	for i, t := range s.rows {
		shard.Runs[i] = format.Run{Name: t.Name, Bytes: t.Bytes()}
	}
	err := directory.WriteShard(s.dir, shardFolder, shard.Name, func(to io.WriterAt) (err error) {
		shard.HeaderSum, err = format.Write(to, format.Contents{Iteration: s.iteration, Tensors: s.rows})
		return err
	})
	return shard, err
}

// publish runs on rank 0.
func (s *saving) publish(shards []format.Shard) (nothing, error) {
	if s.shards != nil {
		// A rank that has written no shard reports one with no name.
		s.shards.Files = slices.DeleteFunc(shards, func(shard format.Shard) bool { return shard.Name == "" })
	}
	contents := format.Contents{Iteration: s.iteration, Metadata: s.metadata, Tensors: s.replicated, Shards: s.shards}
	if _, err := format.Write(s.draft.Content(), contents); err != nil {
		return false, err
	}
	draft := s.draft
	s.draft = nil
	return false, draft.Publish()
}
