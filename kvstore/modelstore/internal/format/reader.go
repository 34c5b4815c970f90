package format

import (
	"cmp"
	"fmt"
	"iter"

	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
)

// Reader is an open checkpoint or model, in one file or several. Once it has been verified, it is safe for concurrent use.
type Reader struct {
	Iteration int
	// Metadata is the user's.
	Metadata map[string]string
	// IsCheckpoint is false for the files of other tools.
	IsCheckpoint bool
	// Identity is a checksum that tells a checkpoint from any other. It is "" for the files of other tools.
	Identity string

	members []*member
	// main is the file that was opened, unless that was a JSON index. elsewhere has the tensors that are not in it.
	main      *member
	elsewhere map[string]*stored
}

// stored is a tensor as a whole, and where its bytes are, in the order of its elements.
type stored struct {
	safetensors.Layout
	parts []part
}

// part is the bytes of a tensor from start up to end, which one file has under the tensor's name.
type part struct {
	member     *member
	start, end int
}

// partBytes returns the size of the parts so far.
func (s *stored) partBytes() int {
	if len(s.parts) == 0 {
		return 0
	}
	return s.parts[len(s.parts)-1].end
}

// addPart adds the next part. It refuses one that does not fit into the tensor, and a second one from the same file.
func (s *stored) addPart(m *member, bytes int) (ok bool) {
	start := s.partBytes()
	if bytes < 0 || bytes > s.Bytes()-start || (len(s.parts) > 0 && s.parts[len(s.parts)-1].member == m) {
		return false
	}
	s.parts = append(s.parts, part{m, start, start + bytes})
	return true
}

// Open reads and checks the header of a file, or those of the files that a JSON index names. It reads no data, except to
// tell a newer format from damage. An error names the file.
func Open(path string) (*Reader, error) {
	r, err := openSafetensors(path)
	if err != nil && safetensors.IsIndex(path) {
		return openIndex(path)
	}
	return r, err
}

// openSafetensors is Open for a safetensors file, whatever its name.
func openSafetensors(path string) (*Reader, error) {
	f, err := openFile(path)
	if err != nil {
		return nil, err
	}
	return newReader(f)
}

// newReader closes f if it fails.
func newReader(f *file) (*Reader, error) {
	main := &member{file: f}
	r := &Reader{
		Iteration: f.iteration, Metadata: usersMetadata(f.header.Metadata), IsCheckpoint: f.version > 0,
		Identity: cmp.Or(f.headerSum(), f.header.Metadata[format1SumKey]),
		members:  []*member{main}, main: main,
	}
	if shards, ok := f.header.Metadata[shardsKey]; ok && r.IsCheckpoint {
		if err := r.addShards(f.path, shards); err != nil {
			r.Close()
			return nil, f.named(fmt.Errorf("corrupt: its list of shards: %w", err))
		}
	}
	return r, nil
}

func (r *Reader) mainEntries() map[string]safetensors.Entry {
	if r.main == nil {
		return nil
	}
	return r.main.file.entries
}

// Layout returns the layout of a tensor as a whole, however many files it is in.
func (r *Reader) Layout(name string) (layout safetensors.Layout, ok bool) {
	if e, ok := r.mainEntries()[name]; ok {
		return e.Layout, true
	}
	if s := r.elsewhere[name]; s != nil {
		return s.Layout, true
	}
	return layout, false
}

// Len returns the number of tensors.
func (r *Reader) Len() int { return len(r.mainEntries()) + len(r.elsewhere) }

// Layouts yields the name and layout of each tensor, in no order.
func (r *Reader) Layouts() iter.Seq2[string, safetensors.Layout] {
	return func(yield func(string, safetensors.Layout) bool) {
		for name, e := range r.mainEntries() {
			if !yield(name, e.Layout) {
				return
			}
		}
		for name, s := range r.elsewhere {
			if !yield(name, s.Layout) {
				return
			}
		}
	}
}

// HoldShards opens every shard and reads nothing, so that it can still be read after it has been removed.
func (r *Reader) HoldShards() error {
	for _, m := range r.members {
		if err := m.hold(); err != nil {
			return err
		}
	}
	return nil
}

// OpenShards opens every shard, which checks its header and its size.
func (r *Reader) OpenShards() error {
	for _, m := range r.members {
		if _, err := m.opened(); err != nil {
			return err
		}
	}
	return nil
}

// VerifyFormat1 reads and checks the files that are of format 1. Until then not even their names and shapes can be
// trusted, and a [Plan] does not check their data.
func (r *Reader) VerifyFormat1() (err error) {
	for _, m := range r.members {
		if m.file != nil && m.file.version == 1 {
			err = cmp.Or(err, m.file.named(m.file.verifyFormat1()))
		}
	}
	return err
}

// Close closes the files.
func (r *Reader) Close() {
	for _, m := range r.members {
		m.close()
	}
}
