package modelstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/kvstore/modelstore/internal/directory"
	"github.com/varflow/varflow/kvstore/modelstore/internal/format"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
	"github.com/varflow/varflow/tensor"
)

// loading is one rank's side of one load into live tensors.
//
// To change all of them or none, with no room for a copy, it reads the file twice. First it chooses a checkpoint, and
// checks all that it needs of it, on all ranks. Only then does it apply it. The files stay open in between, so a saver
// that removes or replaces them does no harm.
type loading struct {
	sharedFolder
	tensors   map[string]*tensor.Tensor
	rowRanges map[string]rowRange // of the tensors that are sharded
	result    *Loaded

	// These are set once a file has been checked.
	path   string
	reader *format.Reader
	plan   *format.Plan
	zeros  []tensor.Buffer
}

// findRows is a round. It finds this rank's rows in the sharded tensors.
func (l *loading) findRows(sharded shardedNames, fault error) (err error) {
	o := offer{Rows: map[string]safetensors.Layout{}}
	for name, t := range l.tensors {
		if sharded.splits(l.ranks, name, t) {
			o.Rows[name] = safetensors.LayoutOf(t)
		}
	}
	l.rowRanges, err = gatherAndScatter(l.ranks, "the start of a load", o, fault, assignRows)
	return err
}

// chooseFile, chooseLatest and chooseByRewinding are called by all ranks, and leave a load that is ready to be applied.
func (l *loading) chooseFile(ctx context.Context, path string) error {
	r, err := format.Open(path)
	return l.check(ctx, path, r, err)
}

func (l *loading) chooseLatest(ctx context.Context) (err error) {
	l.result.damaged, err = l.tryNewestFirst(func(e directory.Entry) error { return l.checkEntry(ctx, e) })
	return err
}

func (l *loading) chooseByRewinding(ctx context.Context, iteration int) error {
	to, err := l.findWhole(ctx, iteration)
	if err != nil {
		return err
	}
	if err := l.checkEntry(ctx, to); err != nil {
		return err
	}
	_, err = askFirstRank(l.ranks, "rewinding", func() ([]string, error) { return directory.Rewind(l.dir, to) })
	return err
}

func (l *loading) checkEntry(ctx context.Context, e directory.Entry) error {
	r, err := l.open(e)
	return l.check(ctx, e.Path(l.dir), r, err)
}

// check is a round. It takes the outcome of opening a file, and succeeds if all ranks can load that same file.
func (l *loading) check(ctx context.Context, path string, r *format.Reader, openErr error) error {
	l.reader = r
	fault, identity := asDamage(openErr), ""
	if fault == nil {
		fault, identity = l.prepare(ctx, path), r.Identity
	}
	if err := l.agreeOnFile(path, identity, fault); err != nil {
		l.close()
		return err
	}
	l.path = path
	return nil
}

// prepare plans this rank's reading, and tries it out.
func (l *loading) prepare(ctx context.Context, path string) error {
	// A device's failure is no damage of the file, so no earlier checkpoint is tried for it.
	if err := staging.DeviceTensorsOf(l.tensors).Prepare(); err != nil {
		return err
	}
	if err := l.reader.VerifyFormat1(); err != nil {
		return asDamage(err)
	}
	f, err := fit(l.reader, l.tensors, l.rowRanges)
	if err != nil {
		return asDamage(err)
	}
	if err := f.mismatch(path); err != nil {
		return err
	}
	l.zeros = f.zeros
	if l.plan, err = l.reader.Plan(f.requests); err != nil {
		return asDamage(err)
	}
	err = l.plan.Verify(ctx)
	if cause := context.Cause(ctx); cause != nil && errors.Is(err, cause) {
		return err
	}
	return asDamage(err)
}

// apply overwrites the tensors.
func (l *loading) apply(ctx context.Context) error {
	err := staging.Overwrite(ctx, l.zeros, func(_, _ int, piece []byte) error {
		clear(piece)
		return nil
	})
	if err == nil {
		err = l.plan.Read(ctx)
	}
	if err != nil {
		return fmt.Errorf("the tensors are partly overwritten, because a file that had been checked failed, or a device did: %w", err)
	}
	l.result.path, l.result.iteration, l.result.metadata = l.path, l.reader.Iteration, l.reader.Metadata
	return nil
}

func (l *loading) close() {
	if l.reader != nil {
		l.reader.Close()
	}
	l.reader, l.plan, l.zeros = nil, nil, nil
}
