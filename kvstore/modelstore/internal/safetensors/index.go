package safetensors

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
)

// IsIndex tells whether a path names an index, such as model.safetensors.index.json.
func IsIndex(path string) bool { return strings.EqualFold(filepath.Ext(path), ".json") }

// ReadIndex returns the name of the file that has each tensor.
func ReadIndex(file io.ReaderAt, size int64) (map[string]string, error) {
	if size > MaxHeaderBytes {
		return nil, fmt.Errorf("not an index of safetensors files: it has %d bytes, and the limit is %d", size, MaxHeaderBytes)
	}
	text := make([]byte, size)
	if err := ReadFull(file, text, 0); err != nil {
		return nil, err
	}
	var index struct {
		Files map[string]string `json:"weight_map"`
	}
	err := json.Unmarshal(bytes.TrimPrefix(text, []byte(byteOrderMark)), &index)
	if err == nil && index.Files == nil {
		err = errors.New("it has no weight_map")
	}
	if err == nil {
		return index.Files, nil
	}
	if what := describe(string(text[:min(size, sniffBytes)])); what != "" {
		return nil, fmt.Errorf("not an index of safetensors files: %w: it seems to be %s", err, what)
	}
	return nil, fmt.Errorf("not an index of safetensors files: %w", err)
}

// Beside returns the real path of a file that an index names. It fails for one outside the index's folder, whether by
// its name or through a link.
//
// In Hugging Face's cache, the index and its files are all links into one other folder. So the folder that really holds
// the index counts as its own too.
func Beside(index, name string) (string, error) {
	outside := fmt.Errorf("it names the file %.200q, which is outside its folder", name)
	if !filepath.IsLocal(name) {
		return "", outside
	}
	folder, _ := filepath.Split(index) // unlike Dir, it leaves a ".." after a link alone
	realFolder, folderErr := realPath(folder + ".")
	realIndex, indexErr := realPath(index)
	realFile, fileErr := realPath(folder + name)
	if err := errors.Join(folderErr, indexErr, fileErr); err != nil {
		return "", fmt.Errorf("it names the file %.200q: %w", name, err)
	}
	relative, err := filepath.Rel(realFolder, realFile)
	if (err == nil && filepath.IsLocal(relative)) || filepath.Dir(realFile) == filepath.Dir(realIndex) {
		return realFile, nil
	}
	return "", outside
}

// realPath returns an absolute path with no links. It resolves twice, since the working folder's path may have some.
func realPath(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
