package oplog

import (
	"sync"
	"time"
	"unsafe"

	"github.com/varflow/varflow/internal/base/cpu"
	"github.com/varflow/varflow/internal/sched/dep"
)

// chunksPerAppender keeps the chunks that idle appenders hold to a small part of the memory.
const chunksPerAppender = 8

// Log holds the last ops of one engine.
type Log struct {
	appenders []Appender
	pusher    Appender // under the engine's push lock
	made      moment
	// firstSeq is the number of the first op that may be in the log. It is set once, under mu.
	firstSeq uint64
	_        cpu.Pad

	mu     sync.Mutex
	chunks []chunk
	// queue is a ring of the chunks that no appender has. From oldest on come the unused ones, and then the full ones in the
	// order in which they filled.
	queue  []*chunk
	oldest int
	// horizon is when the last chunk to be emptied had filled. Nothing that happened after it has been lost.
	horizon   uint64
	lostTurns int
}

// moment is one time on both clocks.
type moment struct {
	ticks uint64
	time  time.Time
}

// now takes the best of a few tries, since the goroutine may be interrupted between the two clocks.
func now() (best moment) {
	shortest := ^uint64(0)
	for range 3 {
		before := cpu.Ticks()
		t := time.Now()
		after := cpu.Ticks()
		if after-before <= shortest {
			shortest, best = after-before, moment{after, t}
		}
	}
	return best
}

// New returns a log that takes maxBytes, or else the least that works for so many appenders: two short chunks for each.
func New(appenders, maxBytes int) *Log {
	writers := appenders + 1
	entries := min(max(maxBytes/(writers*chunksPerAppender*bytesPerEntry), fewestEntries), mostEntries)
	count := max(maxBytes/(entries*bytesPerEntry+int(unsafe.Sizeof(chunk{}))), 2*writers)
	g := &Log{appenders: make([]Appender, appenders), chunks: newChunks(count, entries), made: now()}
	for i := range g.appenders {
		g.appenders[i].log, g.appenders[i].chunk = g, &g.chunks[i]
	}
	g.pusher.log, g.pusher.chunk = g, &g.chunks[appenders]
	for i := writers; i < count; i++ {
		g.queue = append(g.queue, &g.chunks[i])
	}
	return g
}

// Appender returns one of the appenders.
func (g *Log) Appender(index int) *Appender { return &g.appenders[index] }

// Resume notes that the ops from seq on are logged, and that those just before were not. It needs the push lock.
func (g *Log) Resume(seq uint64) {
	g.pusher.add(kindGap, seq, "", nil)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.firstSeq == 0 {
		g.firstSeq = seq
	}
}

// NoteFirstUse notes that no op before seq has used v. It needs the push lock.
func (g *Log) NoteFirstUse(v *dep.Var, seq uint64) {
	g.pusher.add(kindFirstUse, seq, "", []dep.Access{dep.NewAccess(v, dep.Read)})
}

// trade gives a an empty chunk for its own.
func (g *Log) trade(a *Appender) {
	g.mu.Lock()
	defer g.mu.Unlock()
	full, c := a.chunk, g.queue[g.oldest]
	full.fullAt = cpu.Ticks()
	g.queue[g.oldest] = full
	g.oldest = (g.oldest + 1) % len(g.queue)

	g.horizon = max(g.horizon, c.fullAt)
	g.lostTurns += int(c.count) - c.notTurns
	c.empty()
	a.chunk = c
}
