package directory

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// Inspect looks at the header of an entry. It is called with the folder locked.
type Inspect func(Entry) Verdict

// Verdict says what may be done to an entry. The zero value allows only to rename it.
type Verdict struct {
	// Understood is true for a checkpoint of ours, which may be removed or replaced.
	Understood bool
	// ShardFolder is the name of the folder of its shards, if it has one.
	ShardFolder string
	// Protected, if set, is why a save may not even take its name.
	Protected error
}

// shardID returns "" unless the folder has a name that we could have made.
func (v Verdict) shardID() string {
	if id, ok := strings.CutPrefix(v.ShardFolder, shardsPrefix); ok && validID.MatchString(id) {
		return id
	}
	return ""
}

// Prune removes those of old that are understood, as long as all of kept are there.
func Prune(dir string, old, kept []Entry, inspect Inspect) (err error) {
	for _, e := range old {
		id, discardErr := discard(dir, e, kept, inspect)
		if id != "" {
			discardErr = removeDiscarded(dir, id)
		}
		err = errors.Join(err, discardErr)
	}
	return err
}

// discard returns the ID under which it has discarded e, or "" if it has not.
func discard(dir string, e Entry, kept []Entry, inspect Inspect) (id string, err error) {
	defer lockFolder(dir)()
	for _, k := range kept {
		if !exists(k.Path(dir)) { // it has been pruned by a later save, or abandoned by a rewind
			return "", nil
		}
	}
	verdict := inspect(e)
	if !verdict.Understood {
		return "", nil
	}
	id = cmp.Or(verdict.shardID(), newID(e.Iteration))
	if err := rename(dir, e.Name, discardedPrefix+id); err != nil {
		if !exists(e.Path(dir)) { // another saver came first, where locks do not work
			return "", nil
		}
		return "", err
	}
	return id, nil
}

func removeDiscarded(dir, id string) error { return removeWithShards(dir, discardedPrefix+id, id) }

// removeWithShards removes the shards before the file, so that a kill between the two leaves a trace of them.
func removeWithShards(dir, name, id string) error {
	if validID.MatchString(id) {
		if err := removeAll(filepath.Join(dir, shardsPrefix+id)); err != nil {
			return err
		}
	}
	return removeAll(filepath.Join(dir, name))
}

// removeShards is for shards whose file has been replaced. An empty discarded file stands in for that meanwhile.
func removeShards(dir, id string) {
	if standIn, err := create(filepath.Join(dir, discardedPrefix+id)); err == nil {
		_ = standIn.Close()
	}
	_ = removeDiscarded(dir, id) // or else the next sweep does
}

// sweep removes the discarded files, and the unfinished ones whose savers are dead. They only waste room, so it reports
// no error.
func sweep(dir string) {
	for _, id := range findGarbage(dir) {
		_ = removeDiscarded(dir, id)
	}
}

// findGarbage discards the unfinished files that nobody has locked, and returns the IDs of all discarded ones.
func findGarbage(dir string) (ids []string) {
	defer lockFolder(dir)()
	files, _ := os.ReadDir(filepath.Clean(dir))
	for _, f := range files {
		if !f.Type().IsRegular() {
			continue
		}
		if id, ok := strings.CutPrefix(f.Name(), discardedPrefix); ok {
			ids = append(ids, id)
		}
		id, ok := strings.CutPrefix(f.Name(), unfinishedPrefix)
		if ok && !isLocked(filepath.Join(dir, f.Name())) && rename(dir, f.Name(), discardedPrefix+id) == nil {
			ids = append(ids, id)
		}
	}
	return ids
}
