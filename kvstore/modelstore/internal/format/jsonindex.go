package format

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
)

// openIndex opens a model of another tool that is in several files. The index decides which tensors it has.
func openIndex(path string) (*Reader, error) {
	opened, info, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	files, err := safetensors.ReadIndex(opened, info.Size())
	r := &Reader{elsewhere: map[string]*stored{}}
	if err = errors.Join(err, opened.Close()); err == nil {
		err = r.addIndexed(path, files)
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func (r *Reader) addIndexed(index string, files map[string]string) error {
	members, metadata := map[string]*member{}, map[string]string{}
	for _, fileName := range slices.Compact(slices.Sorted(maps.Values(files))) {
		path, err := safetensors.Beside(index, fileName)
		if err != nil {
			return err
		}
		f, err := openFile(path)
		if err != nil {
			return fmt.Errorf("its file %q: %w", fileName, err)
		}
		members[fileName] = &member{file: f}
		r.members = append(r.members, members[fileName])
		maps.Copy(metadata, f.header.Metadata)
	}
	r.Metadata = usersMetadata(metadata)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		m := members[files[name]]
		e, ok := m.file.entries[name]
		if !ok {
			return fmt.Errorf("it has the tensor %.100q in the file %q, which lacks it", name, files[name])
		}
		r.elsewhere[name] = &stored{e.Layout, []part{{m, 0, e.Bytes()}}}
	}
	return nil
}
