package kvstore

import (
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/base/runq"
)

// Servers and links know only host memory. Data crosses from and to a device at two points of a call:
//
//   - Its inputs come to the host in prepare, whole, before the workers agree. A server adds a body while it fetches it, so a
//     fault halfway through one that was streamed would leave a round applied on some servers and not on others.
//   - Its results go to the device once all answers have come. Answers have no flow control, so an upload between two pieces
//     would hold up the link's reader, and with it all other keys and the pings.
//
// Both run on the copyQueue.

// copyQueue runs the work of calls that waits for a device, the most urgent first. So that work holds no worker of the
// engine, no reader of a link and no runner of a server. The zero value is empty, and has no goroutine.
type copyQueue struct {
	mu      sync.Mutex
	waiting runq.Heap[copyJob]
	running int
}

// maxRunningCopies bounds the page-locked memory and the device queues of a store, however many calls are open.
const maxRunningCopies = 4

type copyJob struct {
	run  func() error
	done callback.Done
}

// add does not block. done gets the error of run, or its panic, since a driver is not our code.
func (q *copyQueue) add(priority int, run func() error, done callback.Done) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting.Push(&copyJob{run, done}, int64(priority))
	q.startNextLocked()
}

func (q *copyQueue) startNextLocked() {
	if q.running == maxRunningCopies || q.waiting.Empty() {
		return
	}
	job := q.waiting.Pop(runq.Lowest)
	q.running++
	callback.Go(func(err error) {
		q.mu.Lock()
		q.running--
		q.startNextLocked()
		q.mu.Unlock()
		job.done(err)
	}, job.run)
}
