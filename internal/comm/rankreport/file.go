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

// Variable returns the entry for the environment of the process that is to use a slot. It also hides that of an outer launcher.
func (f *File) Variable(slot int) string {
	if f == nil {
		return variable + "="
	}
	return fmt.Sprintf("%s=%d:%s", variable, slot, f.Path())
}

// Read returns the report in a slot. One that cannot be read says [Nothing].
func (f *File) Read(slot int) Report { return decode(f.contents(slot)) }

// Standing returns the standing in a slot, and whether its process has ever said that it takes part in the job.
func (f *File) Standing(slot int) (standing Standing, tookPart bool) {
	return decodeStanding(f.contents(slot))
}

func (f *File) contents(slot int) (contents [slotBytes]byte) {
	if f == nil {
		return contents
	}
	if _, err := f.file.ReadAt(contents[:], int64(slot)*slotBytes); err != nil {
		return [slotBytes]byte{}
	}
	return contents
}

// Reset empties a slot for a new process. The slot may lie beyond those that the file has so far.
func (f *File) Reset(slot int) error {
	if f == nil {
		return nil
	}
	_, err := f.file.WriteAt(make([]byte, slotBytes), int64(slot)*slotBytes)
	return err
}

// Remove closes and deletes the file.
func (f *File) Remove() error {
	if f == nil {
		return nil
	}
	return errors.Join(f.file.Close(), os.Remove(f.Path()))
}
