package modelstore

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"

	"github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/kvstore/modelstore/internal/directory"
	"github.com/varflow/varflow/kvstore/modelstore/internal/format"
	"github.com/varflow/varflow/tensor"
)

// ErrNoCheckpoint is wrapped by the failure to load from a folder that has no checkpoint, or to rewind to an iteration
// that it does not have.
var ErrNoCheckpoint = sentinel.New("modelstore.ErrNoCheckpoint", "there is no checkpoint")

// Checkpoint is named tensors, such as a model or a kvstore's snapshot, at some iteration.
type Checkpoint struct {
	Iteration int
	Tensors   map[string]*tensor.Tensor
	// Metadata is yours, such as the place in the data set. It is UTF-8, and no key begins with "varflow.".
	Metadata map[string]string
}

// clone copies the maps and not the tensors. c may be nil.
func (c *Checkpoint) clone() *Checkpoint {
	if c == nil {
		return nil
	}
	return &Checkpoint{Iteration: c.Iteration, Tensors: maps.Clone(c.Tensors), Metadata: maps.Clone(c.Metadata)}
}

// Save writes c into dir, which it makes if need be, and returns the file's path. Nothing may be pending on c's tensors.
// Other goroutines and processes may save into dir meanwhile. A tensor on a device is written in pieces, with no whole copy.
//
// The file gets its name only when it is whole and on the disk, so a crash or a full disk leaves the earlier ones as they
// were. Then, if keep is positive, Save finds keep-1 whole checkpoints before c, and removes the older ones. It never
// removes a file that it does not understand. If only the removing fails, it returns both the path and an error.
func Save(dir string, c *Checkpoint, keep int) (path string, err error) {
	s := &saving{sharedFolder: sharedFolder{dir: dir}, keep: keep}
	if err = s.collect(c, nil); err == nil {
		err = s.onDevice.Prepare()
	}
	return s.run(err)
}

// Load reads a checkpoint, with its shards if it has any. It also reads a safetensors file from another tool, or the
// model.safetensors.index.json of several, as iteration 0. An error names the file.
//
// The tensors are on the host. They take as much memory as the files are large. A named pipe is read to its end first,
// and so takes twice that.
func Load(path string) (*Checkpoint, error) {
	var r *format.Reader
	info, err := os.Stat(path)
	if err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		r, err = format.OpenPipe(path, info)
	} else {
		r, err = format.Open(path)
	}
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return readAll(r)
}

func readAll(r *format.Reader) (*Checkpoint, error) {
	// Nothing is allocated until the files are known to be as large as their tensors.
	if err := r.OpenShards(); err != nil {
		return nil, err
	}
	if err := r.VerifyFormat1(); err != nil {
		return nil, err
	}
	c := &Checkpoint{Iteration: r.Iteration, Metadata: r.Metadata, Tensors: make(map[string]*tensor.Tensor, r.Len())}
	requests := make([]format.Request, 0, r.Len())
	for name, layout := range r.Layouts() {
		t := tensor.Zeros(layout.DType, layout.Shape...)
		c.Tensors[name] = t
		requests = append(requests, format.Request{Name: name, Into: tensor.BufferOf(t.Buffer().Bytes())})
	}
	plan, err := r.Plan(requests)
	if err != nil {
		return nil, err
	}
	if err := plan.Read(context.Background()); err != nil {
		return nil, err
	}
	return c, nil
}

// Latest loads the newest checkpoint in dir that is whole. damaged has the error of each newer one that it passed over.
// If dir has no checkpoint, or does not exist, all three results are nil. If it has some and none loads, that is an error,
// and so is one of a newer format.
func Latest(dir string) (c *Checkpoint, damaged []error, err error) {
	f := sharedFolder{dir: dir}
	damaged, err = f.tryNewestFirst(func(e directory.Entry) error {
		r, err := f.open(e)
		if err == nil {
			defer r.Close()
			c, err = readAll(r)
		}
		return asDamage(err)
	})
	if errors.Is(err, ErrNoCheckpoint) {
		return nil, nil, nil
	}
	return c, damaged, err
}

// Rewind goes back to an iteration, whose checkpoint must be whole, and makes that the latest. It renames the later ones
// to abandoned-K-checkpoint-…, and returns their paths. They still load, and nothing removes them.
//
// If saves may be pending, use [Folder.Rewind], which comes after them.
func Rewind(dir string, iteration int) (abandoned []string, err error) {
	f := sharedFolder{dir: dir}
	to, err := f.findWhole(context.Background(), iteration)
	if err != nil {
		return nil, err
	}
	return directory.Rewind(dir, to)
}
