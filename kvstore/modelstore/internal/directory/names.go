package directory

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/varflow/varflow/internal/data/checkpointname"
)

const (
	unfinishedPrefix = ".unfinished-checkpoint-"
	discardedPrefix  = ".discarded-checkpoint-"
	shardsPrefix     = "checkpoint-shards-"
)

var (
	checkpointName = regexp.MustCompile(`^checkpoint-([0-9]+)\.safetensors$`)
	validID        = regexp.MustCompile(`^[0-9]+-[A-Z2-7]{16}$`)
)

// newID returns a name that no other save has. The iteration is in it for people who look into the folder.
func newID(iteration int) string { return fmt.Sprintf("%08d-%.16s", iteration, rand.Text()) }

// Entry is a file that has the name of a checkpoint. It may be anything.
type Entry struct {
	Name      string
	Iteration int
}

// EntryFor returns the entry under which an iteration is saved.
func EntryFor(iteration int) Entry {
	return Entry{checkpointname.Of(iteration), iteration}
}

// Path returns the entry's path.
func (e Entry) Path(dir string) string { return filepath.Join(dir, e.Name) }

// List returns a folder's entries, the newest first. A folder that does not exist has none.
func List(dir string) ([]Entry, error) {
	defer lockFolder(dir)()
	return listLocked(dir)
}

func listLocked(dir string) (entries []Entry, err error) {
	names, err := readNames(dir)
	for _, name := range names {
		if match := checkpointName.FindStringSubmatch(name); match != nil {
			if iteration, err := strconv.Atoi(match[1]); err == nil {
				entries = append(entries, Entry{name, iteration})
			}
		}
	}
	// Someone may have spelled a number with other zeros. Our own spelling is that of the latest save, and goes first.
	spelling := func(e Entry) string {
		if e == EntryFor(e.Iteration) {
			return ""
		}
		return e.Name
	}
	slices.SortFunc(entries, func(a, b Entry) int {
		if a.Iteration != b.Iteration {
			return cmp.Compare(b.Iteration, a.Iteration)
		}
		return cmp.Compare(spelling(a), spelling(b))
	})
	return entries, err
}

func readNames(dir string) (names []string, err error) {
	if dir == "" { // as from a flag that is not set; Clean would make it the working folder
		return nil, nil
	}
	files, err := os.ReadDir(filepath.Clean(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, f := range files {
		names = append(names, f.Name())
	}
	return names, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
