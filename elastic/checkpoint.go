package elastic

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/varflow/varflow/elastic/internal/protocol"
	"github.com/varflow/varflow/internal/data/checkpointname"
	"github.com/varflow/varflow/internal/sched/ctxkey"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// checkpoints is a process's access to Config.CheckpointDir. All ranks hold the same state, so one of them saves or loads it
// alone. A checkpoint's iteration is the number of steps that had ended.
type checkpoints struct {
	process *process
	// ctx belongs to no view, so that no regroup waits for the disk. Its failures are logged or returned, and not left to
	// the engine.
	ctx    context.Context
	folder *modelstore.Folder
	saved  atomic.Int64 // the iteration that this process has written or read last, or -1
	noted  vars.Var     // written after each save in the background
}

// openCheckpoints makes the folder at once, so that a wrong path is an error before any step is at stake.
func openCheckpoints(p *process) (*checkpoints, error) {
	if err := os.MkdirAll(p.cfg.CheckpointDir, 0o777); err != nil {
		return nil, fmt.Errorf("the folder for checkpoints: %w", err)
	}
	c := &checkpoints{process: p, ctx: context.WithValue(p.ctx, ctxkey.Excuse{}, excuseAll)}
	c.saved.Store(-1)
	var err error
	c.folder, err = modelstore.NewFolder(c.ctx, p.engine, p.cfg.CheckpointDir, modelstore.FolderConfig{Keep: p.cfg.KeepCheckpoints})
	return c, err
}

var excuseAll = ctxkey.Excuser(func(error) bool { return true })

// restore loads the latest checkpoint into State, if there is one, and returns its step.
func (c *checkpoints) restore() (step int, found bool, err error) {
	p := c.process
	loaded := c.folder.LoadLatest(c.ctx, p.state.tensors)
	if err := p.engine.Wait(c.ctx, loaded); errors.Is(err, modelstore.ErrNoCheckpoint) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	for _, damage := range loaded.Damaged() {
		p.log.Warn("passing over a damaged checkpoint", zap.Error(damage))
	}
	c.saved.Store(int64(loaded.Iteration()))
	return loaded.Iteration(), true, nil
}

var errStepNotEnded = errors.New("the step has not ended")

// saveAfter pushes a save of the state that a commit leaves, if one is due. A failure is logged, and the job goes on.
func (c *checkpoints) saveAfter(commit *commit) {
	e, step := c.process.engine, commit.step+1
	if step%c.process.cfg.CheckpointEvery != 0 {
		return
	}
	// The commit's own result would not do, since a step that is skipped has ended too.
	ended := vars.New("end of the step")
	e.Push(c.ctx, ops.Op{Name: "await step", Run: func(context.Context) error {
		if commit.outcome == protocol.Undone || commit.spoiled.Load() {
			return errStepNotEnded
		}
		return nil
	}}, vars.Overwrite(commit.view.order), vars.Overwrite(ended))

	saved := c.folder.Save(c.ctx, &modelstore.Checkpoint{Iteration: step, Tensors: c.process.state.tensors}, ended)
	e.Push(c.ctx, ops.Op{Name: "note checkpoint", Always: true, Run: func(ctx context.Context) error {
		if err := ops.InputErr(ctx); err == nil {
			c.saved.Store(int64(step))
		} else if !errors.Is(err, errStepNotEnded) {
			c.process.log.Error("a checkpoint has not been written", zap.Int("step", step), zap.Error(err))
		}
		return nil
	}}, vars.Read(saved), vars.Overwrite(&c.noted))
}

// saveNow returns when the checkpoint of this step is on the disk.
func (c *checkpoints) saveNow(step int) error {
	c.awaitSaves()
	if c.saved.Load() == int64(step) {
		return nil
	}
	saved := c.folder.Save(c.ctx, &modelstore.Checkpoint{Iteration: step, Tensors: c.process.state.tensors})
	if err := c.process.engine.Wait(c.ctx, saved); err != nil {
		return fmt.Errorf("the checkpoint of step %d has not been written: %w", step, err)
	}
	c.saved.Store(int64(step))
	return nil
}

// isWritten tells whether some rank has written the checkpoint of this step. A file gets its name only when it is whole.
func (c *checkpoints) isWritten(step int) bool {
	_, err := os.Stat(filepath.Join(c.process.cfg.CheckpointDir, checkpointname.Of(step)))
	return err == nil
}

// awaitSaves waits for those in the background, whose errors have been logged.
func (c *checkpoints) awaitSaves() { _ = c.process.engine.Wait(c.ctx, &c.noted) }

func (c *checkpoints) close() {
	c.awaitSaves()
	_ = c.folder.Close(c.ctx) // It could only repeat the error of the latest save.
}
