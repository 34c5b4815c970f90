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
	// Files are in the order of their rows.
	Files []Shard `json:"files"`
}

// Shard is a file of format 2 with one rank's rows of each sharded tensor.
type Shard struct {
	Name      string `json:"name"`
	HeaderSum string `json:"header_sha256"`
	// Bytes is the size of its rows of each tensor.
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
		m := &member{open: func() (*file, error) { return s.open(index, shards.Folder) }}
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

func (s Shard) open(index, folder string) (f *file, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: one of its shards: %w", index, err)
		}
	}()
	// A link to an index, such as "best.safetensors", has its shards where the index really is.
	realIndex, err := filepath.EvalSymlinks(index)
	if err != nil {
		return nil, err
	}
	path, err := safetensors.Beside(realIndex, filepath.Join(folder, s.Name))
	if err != nil {
		return nil, err
	}
	f, err = openFile(path)
	if errors.Is(err, ErrNewer) { // the index is not, so this is the wrong file
		return nil, fmt.Errorf("%s: it is of another checkpoint", path)
	}
	if err != nil {
		return nil, err
	}
	if !s.describes(f) {
		return nil, errors.Join(f.named(errors.New("it is of another checkpoint")), f.content.Close())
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
