package rankreport

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// File is the launcher's side: the reports of all ranks. A nil File has none, and asks for none.
type File struct{ file *os.File }

// Create makes a temporary file. It writes every slot, so that a disk that fills up later loses no report.
func Create(ranks int) (*File, error) {
	folder, err := filepath.Abs(os.TempDir()) // a rank may change its working folder
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(folder, "varflow-reports-")
	if err != nil {
		return nil, err
	}
	f := &File{file}
	if _, err := file.Write(make([]byte, ranks*slotBytes)); err != nil {
		return nil, errors.Join(err, f.Remove())
	}
	return f, nil
}

// Path returns where the file is, or "".
func (f *File) Path() string {
	if f == nil {
		return ""
	}
	return f.file.Name()
}

// Variable returns the entry for a rank's environment. It also hides that of an outer launcher.
func (f *File) Variable(rank int) string {
	if f == nil {
		return variable + "="
	}
	return fmt.Sprintf("%s=%d:%s", variable, rank, f.Path())
}

// Read returns a rank's report. One that cannot be read says [Nothing].
func (f *File) Read(rank int) Report {
	if f == nil {
		return Report{}
	}
	var slot [slotBytes]byte
	if _, err := f.file.ReadAt(slot[:], int64(rank)*slotBytes); err != nil {
		return Report{}
	}
	return decode(slot)
}

// Remove closes and deletes the file.
func (f *File) Remove() error {
	if f == nil {
		return nil
	}
	return errors.Join(f.file.Close(), os.Remove(f.Path()))
}
