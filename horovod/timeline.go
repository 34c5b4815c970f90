package horovod

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/launch/hvdenv"
	"github.com/varflow/varflow/internal/launch/setting"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// The phases of a use after trace.PhaseWait.
const (
	phasePack     = "pack"
	phaseTransfer = "transfer"
	phaseUnpack   = "unpack"
)

// timeline tells profilers of the phases of each use. With none it reads no clock.
type timeline struct {
	profilers  []*trace.Profiler
	worldRanks []int32 // by which a trace numbers the session's ranks

	// If the profilers are the session's own: their engine, their file, and a variable that all of the session's ops read.
	engine *engine.Engine
	file   atomic.Pointer[timelineFile]
	open   *vars.Var
}

// start is called on all ranks, whether or not they have a profiler.
func (t *timeline) start(ctx context.Context, s *Session, g *collective.Group) error {
	t.worldRanks = make([]int32, g.Size())
	if s.cfg.Profiler != nil {
		t.profilers = []*trace.Profiler{s.cfg.Profiler}
	}
	err := g.AllGather(ctx, tensor.BufferOf(t.worldRanks), tensor.BufferOf([]int32{int32(g.WorldRank())}))
	base := hvdenv.TimelinePath()
	if err != nil || s.cfg.Profiler != nil || base == "" {
		return err
	}

	var keepLast bool
	if err := setting.Fill(&keepLast, "VARFLOW_TIMELINE_KEEP_LAST", setting.Bool); err != nil {
		return err
	}
	file, err := openTimelineFile(s, base, g.WorldRank(), keepLast)
	if err != nil {
		return err
	}
	t.profilers, t.engine, t.open = file.profilers(), s.engine, vars.New("timeline")
	t.file.Store(file)
	return nil
}

// close writes the session's own file, once the engine has ended the ops that the session has completed.
func (t *timeline) close(ctx context.Context) error {
	file := t.file.Swap(nil)
	if file == nil {
		return nil
	}
	for _, p := range t.profilers {
		p.Stop()
	}
	t.engine.Clear(ctx, t.open)
	_ = t.engine.Wait(ctx, t.open) // if ctx has ended, the timeline is written as far as it goes
	return file.close()
}

func (t *timeline) add(s trace.Span) {
	for _, p := range t.profilers {
		p.AddSpan(s)
	}
}

func (t *timeline) now() time.Time {
	if t.profilers == nil {
		return time.Time{}
	}
	return time.Now()
}

// agreed records the wait of a call that the other ranks have matched.
func (t *timeline) agreed(d *agree.Decision[call]) {
	if t.profilers != nil {
		c, now := &d.Call.Value, time.Now()
		t.add(trace.Span{Name: agree.ShownName(c.name), Phase: trace.PhaseWait, Start: c.since, End: now, Last: int(t.worldRanks[d.Last])})
		c.since = now
	}
}

// transferred records the transfer of a send or a receive.
func (t *timeline) transferred(c *call) {
	if t.profilers != nil {
		t.add(trace.Span{Name: c.name, Phase: phaseTransfer, Start: c.since, End: time.Now(), Fused: 1})
	}
}

// phase records a phase of each use in a pack, from start until now, which it returns.
func (t *timeline) phase(p *pack, phase string, start time.Time) time.Time {
	now := t.now()
	for i := 0; t.profilers != nil && i < len(p.pieces); i++ {
		if task := p.pieces[i].task; i == 0 || task != p.pieces[i-1].task {
			t.add(trace.Span{Name: agree.ShownName(task.name), Phase: phase, Start: start, End: now, Fused: len(p.pieces)})
		}
	}
	return now
}
