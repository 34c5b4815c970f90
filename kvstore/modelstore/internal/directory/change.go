package directory

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
)

// AfterChange is called after each change to a folder. Tests set it, to stop or die at each in turn.
var AfterChange = func() {}

// rename renames a file of dir.
func rename(dir, from, to string) error {
	defer AfterChange()
	return os.Rename(filepath.Join(dir, from), filepath.Join(dir, to))
}

func create(path string) (*os.File, error) {
	defer AfterChange()
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
}

func mkdir(path string) error {
	defer AfterChange()
	return os.MkdirAll(filepath.Clean(path), 0o777)
}

func removeAll(path string) error {
	defer AfterChange()
	return os.RemoveAll(path)
}

// syncFolder puts the names in a folder on the disk.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" { // it cannot sync a folder
		return nil
	}
	folder, err := os.Open(filepath.Clean(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
