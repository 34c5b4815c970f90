package directory

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Draft is a checkpoint that is being written. It ends with [Draft.Publish] or [Draft.Discard].
type Draft struct {
	file    *os.File
	dir, id string
	entry   Entry
	inspect Inspect
}

// NewDraft makes the folder if need be. First it removes what killed savers have left there, which may free the room.
func NewDraft(dir string, iteration int, inspect Inspect) (*Draft, error) {
	if dir == "" {
		return nil, errors.New("the name of the folder is empty")
	}
	if err := mkdir(dir); err != nil {
		return nil, err
	}
	sweep(dir, inspect)

	defer lockFolder(dir)() // so that no sweep finds the file before it is locked
	d := &Draft{dir: dir, id: newID(iteration), entry: EntryFor(iteration), inspect: inspect}
	var err error
	if d.file, err = create(filepath.Join(dir, unfinishedPrefix+d.id)); err != nil {
		return nil, err
	}
	tryLock(d.file)
	return d, nil
}

// Content returns the writer with which the caller fills the file.
func (d *Draft) Content() io.WriterAt { return withEarlyWriteback(d.file) }

// MakeShardFolder returns the name of a new folder for the draft's shards, beside it.
func (d *Draft) MakeShardFolder() (name string, err error) {
	name = shardsPrefix + d.id
	return name, mkdir(filepath.Join(d.dir, name))
}

// WriteShard makes a file in a folder of shards, has write fill it, and puts it on the disk. Any process may call it.
func WriteShard(dir, shardFolder, name string, write func(io.WriterAt) error) error {
	f, err := create(filepath.Join(dir, shardFolder, name))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: all ranks must see one folder", err)
	}
	if err != nil {
		return err
	}
	if err = write(withEarlyWriteback(f)); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// Publish puts the draft on the disk, and then gives it the name of its iteration. A checkpoint of that name is
// replaced, and any other file is set aside. If it fails before the rename, the draft is discarded.
func (d *Draft) Publish() error {
	if err := d.sync(); err != nil {
		d.Discard()
		return err
	}
	replacedID, err := d.claimName()
	if err != nil {
		d.Discard()
		return err
	}
	_ = d.file.Close() // it has been synced
	if err := syncFolder(d.dir); err != nil {
		return err
	}
	if replacedID != "" {
		_ = removeDiscarded(d.dir, []string{replacedID}, d.inspect) // or else the next sweep does
	}
	return nil
}

func (d *Draft) sync() error {
	if err := d.file.Sync(); err != nil {
		return err
	}
	shards := filepath.Join(d.dir, shardsPrefix+d.id)
	if !exists(shards) {
		return nil
	}
	return errors.Join(syncFolder(shards), syncFolder(d.dir))
}

// claimName returns the ID of the shards of the checkpoint that it has replaced, if that had any.
func (d *Draft) claimName() (replacedID string, err error) {
	defer lockFolder(d.dir)()
	if exists(d.entry.Path(d.dir)) {
		switch old := d.inspect(d.entry.Path(d.dir)); {
		case old.Protected != nil:
			return "", old.Protected
		case old.isCheckpointOf(d.entry):
			replacedID = old.shardID()
		default:
			if _, err := setAsideLocked(d.dir, "unreadable", []Entry{d.entry}); err != nil {
				return "", err
			}
		}
	}
	if replacedID != "" {
		// The rename leaves no discarded file from which a sweep would find the old shards, so an empty one stands in.
		if standIn, err := create(filepath.Join(d.dir, discardedPrefix+replacedID)); err == nil {
			_ = standIn.Close()
		}
	}
	closeForRename(d.file)
	err = rename(d.dir, unfinishedPrefix+d.id, d.entry.Name)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("something else has removed the unfinished file, such as a saver that cannot see its lock: %w", err)
	}
	return replacedID, err
}

// Discard removes the draft and its shards. What it cannot remove is left to the next sweep.
func (d *Draft) Discard() {
	_ = d.file.Close()
	// If the file has gone, a sweep has it, or NFS has reported the failure of a rename that worked.
	if unfinished := unfinishedPrefix + d.id; exists(filepath.Join(d.dir, unfinished)) {
		_ = removeWithShards(d.dir, unfinished, d.id)
	}
}
