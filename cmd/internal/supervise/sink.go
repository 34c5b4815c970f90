package supervise

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"
)

// sink is one of the launcher's own outputs. A write to that may block for ever and cannot be called off, so only one
// goroutine writes, from a bounded queue, and a signal or a rank's failure ends every wait for it.
//
// A reader that is merely slow holds the ranks up, and loses nothing. One that has taken nothing for longer than the
// sink's patience loses what does not fit in the queue, until it reads again.
type sink struct {
	to io.Writer
	// trouble is told when output is first lost, and again if the output is then closed. It is called with no lock held.
	trouble func(err error)

	mu           sync.Mutex
	changed      sync.Cond
	queue        bytes.Buffer
	lines        lineWriter
	writingSince time.Time // zero unless a write is under way
	patience     time.Duration
	waitLimit    time.Duration // 0 until a stop signal has come
	suspended    bool
	lost         error
	stopped      bool
}

const (
	queueBytes = 4 << 20
	// writeBytes is small, so that even a slow reader is seen to make progress.
	writeBytes = 4 << 10
)

var errUnread = errors.New("it is not being read, or too slowly")

func newSink(to io.Writer, patience time.Duration, trouble func(error)) *sink {
	s := &sink{to: to, trouble: trouble, patience: patience}
	s.changed.L = &s.mu
	go s.drain()
	return s
}

// write queues a piece of a rank's output, once there is room.
func (s *sink) write(p piece) {
	s.mu.Lock()
	hasRoom := s.waitLocked(func() bool { return s.queue.Len() < queueBytes })
	if hasRoom {
		s.queueLocked(p)
	}
	s.mu.Unlock()
	if !hasRoom {
		s.lose(errUnread)
	}
}

// writeNow is for the launcher's own messages, which never wait, and so have room of their own.
func (s *sink) writeNow(p piece) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queue.Len() < 2*queueBytes {
		s.queueLocked(p)
	}
}

func (s *sink) queueLocked(p piece) {
	s.queue.Write(s.lines.append(s.queue.AvailableBuffer(), p))
	s.changed.Broadcast()
}

// waitLocked waits until done holds, and returns false if the patience runs out first.
func (s *sink) waitLocked(done func() bool) bool {
	var began time.Time
	for !done() {
		if began.IsZero() {
			began = time.Now()
		}
		left := s.patienceLeftLocked(began)
		if left <= 0 {
			return false
		}
		timer := time.AfterFunc(left, func() { s.update(func() {}) })
		s.changed.Wait()
		timer.Stop()
	}
	return true
}

// patienceLeftLocked is how much longer a wait may last that began at the given time.
func (s *sink) patienceLeftLocked(began time.Time) time.Duration {
	if s.suspended {
		return longPatience
	}
	var stuck time.Duration
	if !s.writingSince.IsZero() {
		stuck = time.Since(s.writingSince)
	}
	if s.waitLimit > 0 {
		return min(min(s.patience, shortPatience)-stuck, s.waitLimit-time.Since(began))
	}
	return s.patience - stuck
}

func (s *sink) setPatience(patience time.Duration) { s.update(func() { s.patience = patience }) }

// hurry shortens the patience for good, and limits every wait, also for a reader that makes progress.
func (s *sink) hurry(limit time.Duration) { s.update(func() { s.waitLimit = limit }) }

func (s *sink) suspend() { s.update(func() { s.suspended = true }) }

// resume gives a write that is under way the whole patience again.
func (s *sink) resume() {
	s.update(func() {
		s.suspended = false
		if !s.writingSince.IsZero() {
			s.writingSince = time.Now()
		}
	})
}

// update changes the sink, and wakes all that wait for it.
func (s *sink) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

// drain goes on after a failed write, since a full disk may get room again.
func (s *sink) drain() {
	buffer := make([]byte, writeBytes)
	for {
		n, ok := s.take(buffer)
		if !ok {
			return
		}
		if _, err := s.to.Write(buffer[:n]); err != nil {
			s.lose(err)
		}
		s.update(func() { s.writingSince = time.Time{} })
	}
}

// take waits for bytes to write, and returns false once the sink has stopped. It takes whole lines where it can, so that
// they stay whole in a file or a pipe that other programs write to as well.
func (s *sink) take(buffer []byte) (n int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.queue.Len() == 0 && !s.stopped {
		s.changed.Wait()
	}
	if s.stopped {
		return 0, false
	}
	n = copy(buffer, s.queue.Bytes())
	if end := bytes.LastIndexByte(buffer[:n], '\n'); end >= 0 {
		n = end + 1
	}
	s.queue.Next(n)
	s.writingSince = time.Now()
	return n, true
}

func (s *sink) lose(err error) {
	s.mu.Lock()
	isNews := s.lost == nil || (isClosedPipe(err) && !isClosedPipe(s.lost))
	if isNews {
		s.lost = err
	}
	s.mu.Unlock()
	if isNews {
		s.trouble(err)
	}
}

// flush writes what is queued, as far as the patience goes, and tells whether that was all.
func (s *sink) flush() (written bool) {
	s.mu.Lock()
	written = s.waitLocked(func() bool { return s.queue.Len() == 0 && s.writingSince.IsZero() })
	s.mu.Unlock()
	if !written {
		s.lose(errUnread)
	}
	return written
}

// stop drops what is queued. It returns why output has been lost, or nil.
func (s *sink) stop() (lost error) {
	s.update(func() {
		s.stopped = true
		lost = s.lost
	})
	return lost
}
