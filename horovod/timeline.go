package horovod

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/launch/hvdenv"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// The phases of a use after trace.PhaseWait.
const (
	phasePack     = "pack"
	phaseTransfer = "transfer"
	phaseUnpack   = "unpack"
)

// timeline tells a profiler of the phases of each use. With no profiler it reads no clock.
type timeline struct {
	profiler   *trace.Profiler
	worldRanks []int32 // by which a trace numbers the session's ranks

	// If the profiler is the session's own: its engine, its file, and a variable that all of the session's ops read.
	engine *engine.Engine
	file   atomic.Pointer[os.File]
	open   *vars.Var
}

// timelinePaths holds the files that the sessions of this process are writing.
var timelinePaths sync.Map

// start is called on all ranks, whether or not they have a profiler.
func (t *timeline) start(ctx context.Context, e *engine.Engine, g *collective.Group, profiler *trace.Profiler) error {
	t.profiler, t.worldRanks = profiler, make([]int32, g.Size())
	err := g.AllGather(ctx, tensor.BufferOf(t.worldRanks), tensor.BufferOf([]int32{int32(g.WorldRank())}))
	base := hvdenv.TimelinePath()
	if err != nil || profiler != nil || base == "" {
		return err
	}

	path := reservePath(base, g.WorldRank())
	file, err := os.Create(path)
	if err != nil {
		timelinePaths.Delete(path)
		return fmt.Errorf("HOROVOD_TIMELINE: %w", err)
	}
	t.profiler = trace.New(e, trace.Config{Rank: g.WorldRank()})
	t.profiler.Start()
	t.engine, t.open = e, vars.New("timeline")
	t.file.Store(file)
	return nil
}

// close writes the session's own profiler out, once the engine has ended the ops that the session has completed.
func (t *timeline) close(ctx context.Context) error {
	file := t.file.Swap(nil)
	if file == nil {
		return nil
	}
	t.profiler.Stop()
	t.engine.Clear(ctx, t.open)
	_ = t.engine.Wait(ctx, t.open) // if ctx has ended, the timeline is written as far as it goes
	return errors.Join(t.profiler.Dump(file), file.Close())
}

// reservePath gives rank 0 the path itself and rank r one with .rank<r> before its extension. Each further session of
// a rank adds a number, so that none overwrites another's.
func reservePath(base string, rank int) string {
	extension := filepath.Ext(base)
	stem := strings.TrimSuffix(base, extension)
	if rank > 0 {
		stem += fmt.Sprint(".rank", rank)
	}
	for n, path := 2, stem+extension; ; n, path = n+1, fmt.Sprint(stem, ".", n, extension) {
		if _, taken := timelinePaths.LoadOrStore(path, true); !taken {
			return path
		}
	}
}

func (t *timeline) now() time.Time {
	if t.profiler == nil {
		return time.Time{}
	}
	return time.Now()
}

// agreed records the wait of a call that the other ranks have matched.
func (t *timeline) agreed(d *agree.Decision[call]) {
	if t.profiler != nil {
		c, now := &d.Call.Value, time.Now()
		t.profiler.AddSpan(trace.Span{Name: agree.ShownName(c.name), Phase: trace.PhaseWait, Start: c.since, End: now, Last: int(t.worldRanks[d.Last])})
		c.since = now
	}
}

// transferred records the transfer of a send or a receive.
func (t *timeline) transferred(c *call) {
	if t.profiler != nil {
		t.profiler.AddSpan(trace.Span{Name: c.name, Phase: phaseTransfer, Start: c.since, End: time.Now(), Fused: 1})
	}
}

// phase records a phase of each use in a pack, from start until now, which it returns.
func (t *timeline) phase(p *pack, phase string, start time.Time) time.Time {
	now := t.now()
	for i := 0; t.profiler != nil && i < len(p.pieces); i++ {
		if task := p.pieces[i].task; i == 0 || task != p.pieces[i-1].task {
			t.profiler.AddSpan(trace.Span{Name: agree.ShownName(task.name), Phase: phase, Start: start, End: now, Fused: len(p.pieces)})
		}
	}
	return now
}
