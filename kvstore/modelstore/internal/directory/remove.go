package directory

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Prune removes those of old that are checkpoints, as long as all of kept are there.
func Prune(dir string, old, kept []Entry, inspect Inspect) (err error) {
	var ids []string
	for _, e := range old {
		id, discardErr := discard(dir, e, kept, inspect)
		if id != "" {
			ids = append(ids, id)
		}
		err = errors.Join(err, discardErr)
	}
	return errors.Join(err, removeDiscarded(dir, ids, inspect))
}

// discard returns the ID under which it has discarded e, or "" if it has not.
func discard(dir string, e Entry, kept []Entry, inspect Inspect) (id string, err error) {
	defer lockFolder(dir)()
	for _, k := range kept {
		if !exists(k.Path(dir)) { // it has been pruned by a later save, or abandoned by a rewind
			return "", nil
		}
	}
	header := inspect(e.Path(dir))
	if !header.isCheckpointOf(e) {
		return "", nil
	}
	id = cmp.Or(header.shardID(), newID(e.Iteration))
	if err := rename(dir, e.Name, discardedPrefix+id); err != nil {
		if !exists(e.Path(dir)) { // another saver came first, where locks do not work
			return "", nil
		}
		return "", err
	}
	return id, nil
}

// removeDiscarded removes the discarded files with these IDs, and the shards that no other file in the folder names.
func removeDiscarded(dir string, ids []string, inspect Inspect) (err error) {
	hasShards := func(id string) bool { return validID.MatchString(id) && exists(filepath.Join(dir, shardsPrefix+id)) }
	var inUse map[string]bool
	if slices.ContainsFunc(ids, hasShards) {
		inUse, err = shardsInUse(dir, inspect)
		// Without the sync, a loss of power could bring back an index whose shards have gone.
		if err := errors.Join(err, syncFolder(dir)); err != nil {
			return err
		}
	}
	for _, id := range ids {
		if hasShards(id) && !inUse[id] {
			err = errors.Join(err, removeWithShards(dir, discardedPrefix+id, id))
		} else {
			err = errors.Join(err, removeAll(filepath.Join(dir, discardedPrefix+id)))
		}
	}
	return err
}

// shardsInUse returns the IDs of the shards that files name, such as the user's copy of an index. It fails if it cannot
// read a file. But it ignores one that is forbidden to us and is not named *.safetensors, such as another user's log.
func shardsInUse(dir string, inspect Inspect) (map[string]bool, error) {
	defer lockFolder(dir)()
	names, err := readNames(dir)
	inUse := map[string]bool{}
	for _, name := range names {
		if strings.HasPrefix(name, discardedPrefix) || strings.HasPrefix(name, unfinishedPrefix) {
			continue
		}
		header := inspect(filepath.Join(dir, name))
		isForeign := errors.Is(header.Unreadable, fs.ErrPermission) && !strings.HasSuffix(name, ".safetensors")
		if header.Unreadable != nil && !isForeign {
			return nil, fmt.Errorf("cannot tell which shards are in use: %w", header.Unreadable)
		}
		inUse[header.shardID()] = true
	}
	return inUse, err
}

// removeWithShards removes the shards before the file, so that a kill between the two leaves a trace of them.
func removeWithShards(dir, name, id string) error {
	if err := removeAll(filepath.Join(dir, shardsPrefix+id)); err != nil {
		return err
	}
	return removeAll(filepath.Join(dir, name))
}

// sweep removes the discarded files, and the unfinished ones whose savers are dead. They only waste room, so it reports
// no error.
func sweep(dir string, inspect Inspect) { _ = removeDiscarded(dir, findGarbage(dir), inspect) }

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
