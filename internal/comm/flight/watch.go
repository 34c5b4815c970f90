package flight

import (
	"fmt"
	"sync"
	"time"
)

// Watch writes a record when a call has been pending for long. It is for a group's own calls, which have no stall warning.
// It looks at copies of the logs, and so costs the calls nothing.
type Watch struct {
	recorder *GroupRecorder
	limit    time.Duration
	watched  []watchedLog

	mu    sync.Mutex
	timer *time.Timer // nil once it has been stopped
}

type watchedLog struct {
	Source
	oldest int // the oldest call that was pending at the last look, or 0
	looks  int // since that call was first seen
}

// looksInLimit makes a record at most a quarter late. Looks are counted, and not time, so a process that was itself stopped
// does not take that for a stall.
const looksInLimit = 4

// Watch starts a watch over some logs.
func (g *GroupRecorder) Watch(limit time.Duration, logs ...Source) *Watch {
	w := &Watch{recorder: g, limit: limit}
	for _, log := range logs {
		w.watched = append(w.watched, watchedLog{Source: log})
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(w.period(), w.look)
	return w
}

func (w *Watch) period() time.Duration { return max(w.limit/looksInLimit, time.Millisecond) }

// Stop ends the watch.
func (w *Watch) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *Watch) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	for i := range w.watched {
		log := &w.watched[i]
		oldest := oldestPending(log.Copy().Entries)
		log.looks++
		if oldest.Call == 0 || oldest.Call != log.oldest {
			log.oldest, log.looks = oldest.Call, 0
		}
		if log.looks == looksInLimit {
			w.recorder.WriteWarning(fmt.Sprintf("stall: a group's %s has not returned for %v", oldest.Name, w.limit))
		}
	}
	w.timer.Reset(w.period())
}

func oldestPending(entries []Entry) Entry {
	for _, e := range entries {
		if e.State.IsPending() {
			return e
		}
	}
	return Entry{}
}
