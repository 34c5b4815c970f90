package format

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
)

// Shards is the list of a sharded checkpoint's shards. Its index has it as JSON, in its metadata.
type Shards struct {
	// Folder is beside the index.
	Folder string `json:"folder"`
	// Tensors has each sharded tensor as a whole.
	Tensors map[string]safetensors.FileLayout `json:"tensors"`
	// Files are in the order of their elements.
	Files []Shard `json:"files"`
}

// Shard is a file of format 2 with one rank's runs of the sharded tensors.
type Shard struct {
	Name      string `json:"name"`
	HeaderSum string `json:"header_sha256"`
	// Bytes is the size of each run. A tensor of which it has nothing may be left out.
	Bytes map[string]int `json:"bytes"`
}

// addShards adds the tensors of a list of shards, and opens none of them.
func (r *Reader) addShards(index, list string) error {
	var shards Shards
	if err := json.Unmarshal([]byte(list), &shards); err != nil {
		return err
	}
	r.ShardFolder = shards.Folder
	lacking := map[string]int{} // the bytes of each tensor that no shard has had so far
	for name, inFile := range shards.Tensors {
		layout, err := inFile.Layout()
		if _, taken := r.Layout(name); err != nil || taken {
			return fmt.Errorf("the tensor %.100q is malformed, or is there twice", name)
		}
		r.elsewhere[name], lacking[name] = stored{Layout: layout}, layout.Bytes()
	}
	for _, s := range shards.Files {
		m := &member{shard: &shardSource{s, index, shards.Folder}}
		r.members = append(r.members, m)
		for name, bytes := range s.Bytes {
			whole, listed := r.elsewhere[name]
			if !listed || bytes < 0 || bytes > lacking[name] {
				return fmt.Errorf("the shards of %.100q have too many bytes", name)
			}
			lacking[name] -= bytes
			whole.parts = append(whole.parts, part{m, bytes})
			r.elsewhere[name] = whole
		}
	}
	for name, bytes := range lacking {
		if bytes > 0 {
			return fmt.Errorf("the shards of %.100q have too few bytes", name)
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
	for name, bytes := range s.Bytes {
		if f.entries[name].Bytes() != bytes {
			return false
		}
	}
	return f.hasBlockSums() && f.headerSum() == s.HeaderSum
}
