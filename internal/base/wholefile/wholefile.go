package wholefile

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
)

// Write gives path what write writes, or leaves it as it was. A writer that is killed leaves a file whose name ends in .tmp.
// It does not sync, so it guards against the end of a process, and not against that of its host.
func Write(path string, permissions os.FileMode, write func(io.Writer) error) error {
	draft := path + "." + rand.Text()[:8] + ".tmp"
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
	if err != nil {
		return err
	}
	if err = errors.Join(write(file), file.Close()); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft) // The first error says what is wrong.
	}
	return err
}

// WriteBytes is [Write] of content.
func WriteBytes(path string, permissions os.FileMode, content []byte) error {
	return Write(path, permissions, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
}
