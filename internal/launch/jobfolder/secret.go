package jobfolder

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Secret returns the secret that a folder keeps. It makes both if need be.
func Secret(dir string) (string, error) {
	path := filepath.Join(dir, "secret")
	content, err := ReadOrCreate(path, []byte(rand.Text()))
	if err != nil {
		return "", fmt.Errorf("cannot keep the job's secret: %w", err)
	}
	secret := strings.TrimSpace(string(content))
	if secret == "" {
		return "", fmt.Errorf("the job's secret in %s is empty: remove that file, or set VARFLOW_SECRET", path)
	}
	return secret, nil
}

// ReadOrCreate returns what a file holds. If there is none, it first makes one with the given content, and its folder.
// Callers that race all get the same whole content, which also outlasts a power cut.
func ReadOrCreate(path string, content []byte) ([]byte, error) {
	if existing, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		return existing, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".draft-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return nil, err
	}
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("the folder must be on a file system with hard links: %w", err)
	}
	return os.ReadFile(path)
}
