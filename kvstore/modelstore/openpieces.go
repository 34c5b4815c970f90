package modelstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/modelstore/internal/directory"
	"github.com/varflow/varflow/kvstore/modelstore/internal/format"
	"github.com/varflow/varflow/tensor"
)

// openLatest is [pieces.OpenLatest].
func openLatest(f pieces.Folder, fault error) (c pieces.Checkpoint, damaged []error, err error) {
	folder, invalid := sharedFolderOf(f)
	err = folder.ranks.agree("OpenLatest", cmp.Or(fault, invalid))
	if err == nil {
		damaged, err = folder.tryNewestFirst(func(e directory.Entry) (err error) {
			c, err = folder.openWhole(e)
			return err
		})
	}
	if err != nil {
		return nil, damaged, fmt.Errorf("modelstore: opening the latest checkpoint: %w", err)
	}
	return c, damaged, nil
}

// openWhole is a round. It opens an entry, if the ranks all see the same file and together find it whole.
func (f sharedFolder) openWhole(e directory.Entry) (pieces.Checkpoint, error) {
	path := e.Path(f.dir)
	r, err := f.open(e)
	if err != nil {
		return nil, f.agreeOnFile(path, "", asDamage(err))
	}
	if err := f.agreeOnFile(path, r.Identity, asDamage(f.holdAndVerify(r))); err != nil {
		r.Close()
		return nil, err
	}
	return &openCheckpoint{path, r, format.NewRandomReader(r)}, nil
}

// holdAndVerify holds every shard, since it is not yet known which this rank will read, and then checks this rank's share.
func (f sharedFolder) holdAndVerify(r *format.Reader) error {
	if err := r.HoldShards(); err != nil {
		return err
	}
	// Rank 0's share has the files of format 1. A Read cannot check those, so each other rank checks what it sees too.
	if f.ranks.rank() != 0 {
		if err := r.VerifyFormat1(); err != nil {
			return err
		}
	}
	return r.Verify(context.Background(), f.ranks.rank(), f.ranks.size())
}

// openCheckpoint is a [pieces.Checkpoint].
type openCheckpoint struct {
	path   string
	reader *format.Reader
	data   *format.RandomReader
}

func (c *openCheckpoint) Iteration() int              { return c.reader.Iteration }
func (c *openCheckpoint) Metadata() map[string]string { return maps.Clone(c.reader.Metadata) }
func (c *openCheckpoint) Close()                      { c.reader.Close() }

func (c *openCheckpoint) Layouts() map[string]pieces.Layout {
	layouts := make(map[string]pieces.Layout, c.reader.Len())
	for name, layout := range c.reader.Layouts() {
		layouts[name] = pieces.Layout{DType: layout.DType, Shape: slices.Clone(layout.Shape)}
	}
	return layouts
}

func (c *openCheckpoint) Read(name string, firstElement int, into tensor.Buffer) error {
	layout, ok := c.reader.Layout(name)
	if !ok {
		return fmt.Errorf("%w: %s lacks the tensor %q", collective.ErrMismatch, c.path, name)
	}
	if into.DType() != layout.DType || firstElement < 0 || into.Len() > layout.Elements()-firstElement {
		return fmt.Errorf("%w: the tensor %q is %v in %s, and so cannot give %d elements of %v from element %d on",
			collective.ErrMismatch, name, layout, c.path, into.Len(), into.DType(), firstElement)
	}
	return c.data.Read(format.Request{Name: name, Offset: firstElement * layout.DType.Size(), Into: staging.As(tensor.U8, into)})
}
