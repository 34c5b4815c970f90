package modelstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/internal/sched/recording"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Loaded is a variable that holds the outcome of one load. Call its methods inside an op that declares it, in Engine.Do,
// or after a wait for it. If the load was recorded, each replay overwrites it.
type Loaded struct {
	vars.Var
	path      string
	iteration int
	metadata  map[string]string
	damaged   []error
}

// Path returns the path of the file that was loaded.
func (l *Loaded) Path() string { return l.path }

// Iteration returns its iteration, which is 0 for a file from another tool, and if none was loaded.
func (l *Loaded) Iteration() int { return l.iteration }

// Metadata returns its [Checkpoint.Metadata].
func (l *Loaded) Metadata() map[string]string { return l.metadata }

// Damaged returns the error of each newer checkpoint that [Folder.LoadLatest] has passed over.
func (l *Loaded) Damaged() []error { return l.damaged }

func (l *Loaded) copyFrom(other *Loaded) {
	l.path, l.iteration, l.metadata, l.damaged = other.path, other.iteration, other.metadata, other.damaged
}

// LoadInto pushes ops that overwrite tensors with those of the same names in a file, which is any that [Load] reads, if
// it is no pipe. The ops pushed before see the old values, and those pushed after the new. The file may have more
// tensors. It is opened at once, or when the variables of after have been written, such as by a download. Later ops
// on the tensors wait for all that.
//
// All tensors change, or none. If the file is damaged, lacks a name, or has another dtype or shape under it, the result
// fails and says which. The tensors then stay as they were, and do not fail, so a server goes on with its old weights.
// A load that succeeds heals them. But as with [vars.Overwrite], a slice heals nothing: if its variable has failed, so
// does the load, until Engine.Clear, unless the map has the whole tensor too.
//
// Tensors on a device are written in pieces. A device that is lost or has no room for them fails the result in the same
// way. One that faults while they are being written fails the tensors too.
//
// For the tensors of horovod.State, a rate, a loss scale or master weights that the file lacks become zeros.
func LoadInto(ctx context.Context, p ops.Pusher, path string, tensors map[string]*tensor.Tensor, after ...vars.Ref) *Loaded {
	// Each replay gets a queue of its own, as each call does, so that it does not wait for the one before.
	return loadOrRecord(ctx, fileLoad(path, tensors, after), func(ctx context.Context, call loadCall, recorded *Loaded) *Loaded {
		alone := &opQueue{pusher: p, order: new(vars.Var)}
		return alone.pushLoad(ctx, call, recorded)
	})
}

// LoadLatest is [LoadInto] of the newest checkpoint in the folder that is whole, after the calls so far. If there is none
// at all, the result fails with [ErrNoCheckpoint]. One that is whole and does not fit is an error, and is not passed over.
//
// With a Group, all ranks load the same checkpoint, or none does. Each reads only its own rows of a sharded tensor,
// however many ranks saved it.
func (f *Folder) LoadLatest(ctx context.Context, tensors map[string]*tensor.Tensor) *Loaded {
	return f.load(ctx, loadCall{
		method: "LoadLatest", subject: "the latest checkpoint", tensors: tensors,
		choose: func(ctx context.Context, l *loading) error { return l.chooseLatest(ctx) },
	})
}

// LoadInto is the function [LoadInto], after the calls so far, and with a Group on all ranks or none. The file may be
// anywhere, and from another tool.
func (f *Folder) LoadInto(ctx context.Context, path string, tensors map[string]*tensor.Tensor, after ...vars.Ref) *Loaded {
	return f.load(ctx, fileLoad(path, tensors, after))
}

// Rewind goes back to an iteration: it loads that checkpoint into tensors, which may be nil, and sets the later ones
// aside as the function [Rewind] does. If the checkpoint is not there, is damaged or does not fit, nothing changes.
func (f *Folder) Rewind(ctx context.Context, iteration int, tensors map[string]*tensor.Tensor) *Loaded {
	return f.load(ctx, loadCall{
		method: fmt.Sprint("Rewind to iteration ", iteration), subject: fmt.Sprint("checkpoint ", iteration),
		tensors: tensors, isRewind: true,
		choose: func(ctx context.Context, l *loading) error { return l.chooseByRewinding(ctx, iteration) },
	})
}

// loadCall is what a caller asks for.
type loadCall struct {
	method   string // must be the same on all ranks
	subject  string // for the names of the ops
	tensors  map[string]*tensor.Tensor
	after    []vars.Ref
	isRewind bool
	choose   func(context.Context, *loading) error
}

func fileLoad(path string, tensors map[string]*tensor.Tensor, after []vars.Ref) loadCall {
	return loadCall{
		method: "LoadInto", subject: path, tensors: tensors, after: after,
		choose: func(ctx context.Context, l *loading) error { return l.chooseFile(ctx, path) },
	}
}

func (f *Folder) load(ctx context.Context, call loadCall) *Loaded {
	return loadOrRecord(ctx, call, f.pushLoad)
}

// loadOrRecord calls push, which is a queue's pushLoad, now or at each replay.
func loadOrRecord(ctx context.Context, call loadCall, push func(context.Context, loadCall, *Loaded) *Loaded) *Loaded {
	if recording.Of(ctx) != nil {
		call.tensors, call.after = maps.Clone(call.tensors), slices.Clone(call.after)
		recorded := new(Loaded)
		recorded.SetName("load of " + call.subject)
		if ops.AtReplay(ctx, func(ctx context.Context) { push(ctx, call, recorded) }) {
			return recorded
		}
	}
	return push(ctx, call, nil)
}

// pushLoad pushes three ops, after that of awaitRoom:
//
//  1. "begin" does nothing. It fails for whatever is wrong on this rank, so that all ranks learn of that before any has
//     loaded, and before a rewind has renamed a file.
//  2. "check" chooses the file and checks it, while earlier ops may still use the tensors.
//  3. "load" overwrites them. If another has failed it is skipped, which leaves them as they were.
//
// recorded is the result of a recorded load, or nil. A replay still has a result of its own, and only its last op
// overwrites the recorded one, so its check does not wait for those who read the outcome of the replay before.
func (q *opQueue) pushLoad(ctx context.Context, call loadCall, recorded *Loaded) *Loaded {
	l := &loading{sharedFolder: q.sharedFolder, result: new(Loaded)}
	l.result.SetName("load of " + call.subject)
	ctx, invalid := orBackground(ctx)
	invalid = cmp.Or(invalid, q.sharded.check(call.tensors))
	if invalid == nil {
		l.tensors = maps.Clone(call.tensors)
	}
	covered := coverageOf(l.tensors)

	// One rank's load may check its file while earlier ops still write the tensors. A rewind must not rename files that
	// those may need, and several ranks must know beforehand if the engine will refuse the last op on one of them.
	var access []vars.Access
	if call.isRewind || q.ranks.size() > 1 {
		access = covered.precede()
	} else {
		access = covered.readSlices()
	}
	access = append(access, vars.Overwrite(l.result))
	for _, v := range call.after {
		access = append(access, vars.Read(v))
	}

	q.awaitRoom(ctx, call.subject)
	q.pushMu.Lock()
	defer q.pushMu.Unlock()
	invalid = cmp.Or(invalid, q.checkOpen())
	q.pushLocked(ctx, ops.Op{Name: "begin to load " + call.subject, Invalid: invalid, Run: doNothing}, access...)

	q.pushRoundsLocked(ctx, roundsOp{name: "check " + call.subject, outcome: l.result, run: func(ctx context.Context, fault error) error {
		if err := q.meet(ctx, call.method, fault, func(fault error) error { return l.findRows(q.sharded, fault) }); err != nil {
			return err
		}
		return call.choose(ctx, l)
	}})

	access = append(covered.replace(), vars.Write(l.result), vars.Overwrite(q.order))
	isWanted := recorded != nil && !isFreed(recorded)
	if isWanted {
		access = append(access, vars.Overwrite(recorded))
	}
	// Once the ranks have agreed to load, the end of one's context must not leave it with the old values.
	q.pushLocked(ctxkey.Uncancellable(ctx), ops.Op{
		Name:  "load " + call.subject,
		Async: func(ctx context.Context, done callback.Done) { callback.Go(done, func() error { return l.apply(ctx) }) },
		OnComplete: func(error) {
			l.close()
			if isWanted {
				recorded.copyFrom(l.result)
			}
		},
	}, access...)
	return l.result
}
