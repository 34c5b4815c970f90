package modelstore

import (
	"context"
	"errors"
	"slices"

	"github.com/varflow/varflow/kvstore/modelstore/internal/directory"
)

// prune is called by all ranks. They read back the checkpoints before the one that has just been saved, until they have
// found so many whole ones that keep remain. Rank 0 removes those that are older still. Later iterations are left alone.
func (f sharedFolder) prune(saved directory.Entry, keep int) error {
	if keep <= 0 {
		return nil
	}
	older, err := f.list()
	if err != nil {
		return err
	}
	kept := []directory.Entry{saved}
	for {
		// Another spelling of a number that is kept may be a link to that file, or share its shards.
		oldestKept := kept[len(kept)-1].Iteration
		older = slices.DeleteFunc(older, func(e directory.Entry) bool { return e.Iteration >= oldestKept })
		if len(kept)+len(older) <= keep {
			return nil
		}
		if len(kept) == keep {
			break
		}
		var fault error
		if err := f.verifyShare(context.Background(), older[0]); err != nil {
			// Unlike asDamage, this passes over a file whatever the cause. One that we cannot read is none to resume from.
			fault = damage{err}
		}
		switch err := f.ranks.agree("checking "+older[0].Name, fault); {
		case err == nil:
			kept = append(kept, older[0])
		case !errors.Is(err, errDamaged):
			return err
		}
		older = older[1:]
	}
	_, err = askFirstRank(f.ranks, "pruning", func() (nothing, error) {
		return false, directory.Prune(f.dir, older, kept, inspect)
	})
	return err
}
