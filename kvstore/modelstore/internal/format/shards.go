package format

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
)

// addShards adds the tensors of a list of shards, and opens none of them.
func (r *Reader) addShards(index, list string) error {
	shards, err := parseShards(list)
	if err != nil {
		return err
	}
	tensors := make([]stored, len(shards.Tensors))
	r.elsewhere = make(map[string]*stored, len(tensors))
	for i, t := range shards.Tensors {
		tensors[i].Layout, err = t.Layout()
		if _, taken := r.Layout(t.Name); err != nil || taken {
			return fmt.Errorf("the tensor %.100q is malformed, or is there twice", t.Name)
		}
		r.elsewhere[t.Name] = &tensors[i]
	}
	for _, s := range shards.Files {
		m := &member{shard: &shardSource{s, index, shards.Folder}}
		r.members = append(r.members, m)
		for _, run := range s.Runs {
			whole := r.elsewhere[run.Name]
			if whole == nil || !whole.addPart(m, run.Bytes) {
				return fmt.Errorf("the shards of %.100q have too many bytes", run.Name)
			}
		}
	}
	for i, whole := range tensors {
		if whole.partBytes() < whole.Bytes() {
			return fmt.Errorf("the shards of %.100q have too few bytes", shards.Tensors[i].Name)
		}
	}
	return nil
}

// shardSource is a shard, and where it is to be found.
type shardSource struct {
	Shard
	index, folder string
}

// named puts the index's path before an error.
func (s *shardSource) named(err error) error {
	return fmt.Errorf("%s: one of its shards: %w", s.index, err)
}

func (s *shardSource) hold() (*heldFile, error) {
	// A link to an index, such as "best.safetensors", has its shards where the index really is.
	realIndex, err := filepath.EvalSymlinks(s.index)
	if err != nil {
		return nil, s.named(err)
	}
	path, err := safetensors.Beside(realIndex, filepath.Join(s.folder, s.Name))
	if err != nil {
		return nil, s.named(err)
	}
	content, info, err := openRegular(path)
	if err != nil {
		return nil, s.named(err)
	}
	return &heldFile{path, content, info}, nil
}

// open reads the header, and checks that it is the one that the index names. It closes the file if it fails.
func (s *shardSource) open(held *heldFile) (*file, error) {
	f, err := newFile(held.path, held.content, held.info)
	if errors.Is(err, ErrNewer) { // the index is not, so this is the wrong file
		return nil, s.named(fmt.Errorf("%s: it is of another checkpoint", held.path))
	}
	if err != nil {
		return nil, s.named(err)
	}
	if !s.describes(f) {
		return nil, s.named(errors.Join(f.named(errors.New("it is of another checkpoint")), f.content.Close()))
	}
	return f, nil
}

func (s Shard) describes(f *file) bool {
	for _, run := range s.Runs {
		if f.entries[run.Name].Bytes() != run.Bytes {
			return false
		}
	}
	return f.hasBlockSums() && f.headerSum() == s.HeaderSum
}
