package folderlog

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/varflow/varflow/internal/launch/jobfolder"
)

const (
	version    = 1
	headerName = "rendezvous.json"
	logPrefix  = "rendezvous-"
)

// header is what the file headerName holds.
type header struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

// Open returns the log of a folder, at its start. It makes both if need be.
func Open(folder string) (*Log, error) {
	path := filepath.Join(folder, headerName)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		content, err = create(folder)
	}
	if err != nil {
		return nil, err
	}
	id, err := parseHeader(content)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	dir := filepath.Join(folder, logPrefix+id)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the job's files in %s are missing: remove %s too, to start a new job", dir, path)
	}
	return &Log{dir: dir}, nil
}

// create makes the log before the header that names it, so that a missing log is never mistaken for a new one.
func create(folder string) ([]byte, error) {
	id := rand.Text()
	dir := filepath.Join(folder, logPrefix+id)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	ours := fmt.Sprintf("{\"version\": %d, \"id\": %q}\n", version, id)
	content, err := jobfolder.ReadOrCreate(filepath.Join(folder, headerName), []byte(ours))
	if err == nil && string(content) != ours {
		_ = os.Remove(dir) // another process was first
	}
	return content, err
}

// parseHeader's errors follow the name of the file.
func parseHeader(content []byte) (id string, err error) {
	var h header
	err = json.Unmarshal(content, &h)
	if h.Version > version {
		return "", fmt.Errorf("has version %d, and this program reads up to %d: it needs a newer varflow", h.Version, version)
	}
	if err != nil || h.Version < 1 || !randomName.MatchString(h.ID) {
		return "", errors.New("is damaged, or is another program's: remove it, or name another folder")
	}
	return h.ID, nil
}

// LockPath returns the file that a process has locked.
func (l *Log) LockPath(p *Process) string { return filepath.Join(l.dir, p.Files+".lock") }

// BeatPath returns the file that changes for as long as a process runs.
func (l *Log) BeatPath(p *Process) string { return filepath.Join(l.dir, p.Files+".beat") }

func (l *Log) draftPath(p *Process) string { return filepath.Join(l.dir, p.Files+".draft") }

// RemoveFiles removes those of a process that is gone. Any that stay do no harm.
func (l *Log) RemoveFiles(p *Process) {
	for _, path := range []string{l.LockPath(p), l.BeatPath(p), l.draftPath(p)} {
		_ = os.Remove(path)
	}
}
