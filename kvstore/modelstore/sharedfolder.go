package modelstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/kvstore/modelstore/internal/directory"
	"github.com/varflow/varflow/kvstore/modelstore/internal/format"
)

// sharedFolder is a folder of checkpoints, and the ranks that use it. This file finds the checkpoints there that are whole.
type sharedFolder struct {
	dir   string
	ranks ranks
}

// errDamaged marks the errors after which an earlier checkpoint may be tried, on all ranks alike.
var errDamaged = sentinel.New("modelstore.errDamaged", "the checkpoint is damaged")

// damage adds that mark to an error, and nothing to its text.
type damage struct{ error }

func (d damage) Unwrap() []error { return []error{d.error, errDamaged} }

// causesBesidesDamage are the failures that a whole file may meet. To pass over it would lose the steps since the one before.
// An I/O error is not among them, since that is how a bad sector shows.
var causesBesidesDamage = []error{format.ErrNewer, fs.ErrPermission, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM}

func mayBeWhole(err error) bool {
	return slices.ContainsFunc(causesBesidesDamage, func(cause error) bool { return errors.Is(err, cause) })
}

// asDamage marks the failure to open or read a file as damage, if that is what it is.
func asDamage(err error) error {
	if err == nil || mayBeWhole(err) {
		return err
	}
	return damage{err}
}

// open opens an entry, and checks that it is what its name says.
func (f sharedFolder) open(e directory.Entry) (*format.Reader, error) {
	r, err := format.Open(e.Path(f.dir))
	if err != nil || r.Iteration == e.Iteration {
		return r, err
	}
	r.Close()
	if !r.IsCheckpoint {
		return nil, fmt.Errorf("%s: it is plain weights, and does not say which iteration it holds", e.Path(f.dir))
	}
	return nil, fmt.Errorf("%s: it holds iteration %d, unlike its name", e.Path(f.dir), r.Iteration)
}

// inspect is a [directory.Inspect].
func inspect(path string) directory.Header {
	s, err := format.Summarize(path)
	switch {
	case errors.Is(err, format.ErrNewer):
		return directory.Header{Protected: err}
	case mayBeWhole(err), errors.Is(err, syscall.EIO): // An I/O error may pass, and the file then needs its shards.
		return directory.Header{Unreadable: err}
	case err != nil:
		return directory.Header{}
	}
	return directory.Header{IsCheckpoint: s.IsCheckpoint, Iteration: s.Iteration, ShardFolder: s.ShardFolder}
}

// list is a round. It returns the entries that rank 0 sees, the newest first.
func (f sharedFolder) list() ([]directory.Entry, error) {
	return askFirstRank(f.ranks, "listing the folder", func() ([]directory.Entry, error) { return directory.List(f.dir) })
}

// verifyShare reads and checks this rank's share of an entry's files.
func (f sharedFolder) verifyShare(ctx context.Context, e directory.Entry) error {
	r, err := f.open(e)
	if err != nil {
		return err
	}
	defer r.Close()
	return r.Verify(ctx, f.ranks.rank(), f.ranks.size())
}

// agreeOnFile is a round. It succeeds if no rank has a fault, and the files that they have opened have the same identity.
func (f sharedFolder) agreeOnFile(path, identity string, fault error) error {
	_, err := gatherAndBroadcast(f.ranks, "the end of a load's checks", identity, fault, func(identities []string) (nothing, error) {
		for rank, other := range identities {
			if other != identities[0] {
				return false, damage{fmt.Errorf("%s: %w: ranks 0 and %d see different files", path, collective.ErrMismatch, rank)}
			}
		}
		return false, nil
	})
	return err
}

// findWhole returns the entry of an iteration, once the ranks together have checked every byte.
func (f sharedFolder) findWhole(ctx context.Context, iteration int) (directory.Entry, error) {
	entries, err := f.list()
	if err != nil {
		return directory.Entry{}, err
	}
	i := slices.IndexFunc(entries, func(e directory.Entry) bool { return e.Iteration == iteration })
	if i < 0 {
		var there []int
		for _, e := range slices.Backward(entries) {
			there = append(there, e.Iteration)
		}
		return directory.Entry{}, fmt.Errorf("%w of iteration %d in %s, which has %v", ErrNoCheckpoint, iteration, f.dir, there)
	}
	return entries[i], f.ranks.agree("checking "+entries[i].Name, f.verifyShare(ctx, entries[i]))
}

// maxListings ends a race with a saver that removes each checkpoint sooner than we can read it.
const maxListings = 100

// tryNewestFirst calls try, on all ranks, for each entry until one is not damaged, and returns the errors of those that
// were. An entry that a saver removes or replaces meanwhile was not damaged, and then it begins again.
func (f sharedFolder) tryNewestFirst(try func(directory.Entry) error) (damaged []error, err error) {
listing:
	for range maxListings {
		entries, err := f.list()
		if err != nil {
			return nil, err
		}
		if len(entries) == 0 {
			return nil, fmt.Errorf("%w in %s", ErrNoCheckpoint, f.dir)
		}
		damaged = nil
		for _, e := range entries {
			var changed func() bool // rank 0 begins to watch before any rank opens the file
			if _, err := askFirstRank(f.ranks, "trying "+e.Name, func() (nothing, error) {
				changed = watch(e.Path(f.dir))
				return false, nil
			}); err != nil {
				return damaged, err
			}
			failure := try(e)
			if !errors.Is(failure, errDamaged) {
				return damaged, failure
			}
			again, err := askFirstRank(f.ranks, "passing over "+e.Name, func() (bool, error) { return changed(), nil })
			if err != nil {
				return damaged, err
			}
			if again {
				continue listing
			}
			damaged = append(damaged, failure)
		}
		return damaged, errors.Join(damaged...)
	}
	return nil, fmt.Errorf("the checkpoints in %s are removed sooner than they can be read", f.dir)
}

// watch returns a function that tells whether a name has been removed, or given to another file, since now.
func watch(path string) (changed func() bool) {
	before, beforeErr := os.Lstat(path)
	return func() bool {
		after, afterErr := os.Lstat(path)
		if err := errors.Join(beforeErr, afterErr); err != nil {
			return errors.Is(err, fs.ErrNotExist)
		}
		return !os.SameFile(before, after) || !before.ModTime().Equal(after.ModTime())
	}
}
