package modelstore

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	filePrefix, fileSuffix = "checkpoint-", ".safetensors"
	temporaryPrefix        = ".unfinished-checkpoint-"
)

// Save writes c into dir, which it makes if need be, and returns the file's path. Nothing may be pending on c's tensors.
//
// The file gets its name only when it is whole and on the disk, so a crash or a full disk leaves the earlier ones as they
// were. Then, if keep is positive, Save removes those before c but the latest keep-1. One process saves into a folder.
func Save(dir string, c *Checkpoint, keep int) (path string, err error) {
	if c.Iteration < 0 {
		return "", fmt.Errorf("modelstore: cannot save iteration %d", c.Iteration)
	}
	path = filepath.Join(dir, fmt.Sprintf("%s%08d%s", filePrefix, c.Iteration, fileSuffix))
	if err := replace(path, c.write); err != nil {
		return "", fmt.Errorf("modelstore: saving %s: %w", path, err)
	}
	files, err := list(dir)
	files = slices.DeleteFunc(files, func(f file) bool { return f.iteration > c.Iteration })
	for i := keep; keep > 0 && i < len(files); i++ {
		err = errors.Join(err, os.Remove(files[i].path))
	}
	return path, err
}

func replace(path string, write func(io.Writer) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), temporaryPrefix) {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // left by a crash, and only a waste of room
		}
	}
	temporary := filepath.Join(dir, temporaryPrefix+strconv.Itoa(os.Getpid()))
	f, err := os.Create(temporary)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(f)
	if err = cmp.Or(write(out), out.Flush(), f.Sync(), f.Close()); err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	if runtime.GOOS == "windows" { // it cannot sync a folder
		return nil
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

type file struct {
	path      string
	iteration int
}

// list returns a folder's checkpoints, the newest first.
func list(dir string) (files []file, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		rest, named := strings.CutPrefix(entry.Name(), filePrefix)
		digits, suffixed := strings.CutSuffix(rest, fileSuffix)
		if n, err := strconv.Atoi(digits); named && suffixed && err == nil {
			files = append(files, file{filepath.Join(dir, entry.Name()), n})
		}
	}
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(b.iteration, a.iteration) })
	return files, err
}

// Load reads a checkpoint, or a safetensors file from another tool as iteration 0. An error names the file.
func Load(path string) (*Checkpoint, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	c, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// Latest loads the newest checkpoint in dir that is whole. damaged has the error of each newer one that it passed over.
// If dir has no checkpoint, or does not exist, all three results are nil. If it has some and none loads, that is an error.
func Latest(dir string) (c *Checkpoint, damaged []error, err error) {
	files, err := list(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, nil, err
	}
	for _, f := range files {
		if c, err = Load(f.path); err == nil || errors.Is(err, errNewer) {
			return c, damaged, err
		}
		damaged = append(damaged, err)
	}
	return nil, damaged, errors.Join(damaged...)
}
