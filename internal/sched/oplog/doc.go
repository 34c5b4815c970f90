// Package oplog keeps the last ops of an engine in fixed memory. The engine writes a [Log], and package trace reads it.
//
// An op may cost only some tens of nanoseconds here, which rules out a lock, a counter that workers share, and the
// system's clock. So all that can wait is left to the reader:
//
//   - The memory is cut into chunks. Each worker has an [Appender], which fills one chunk at a time with no lock, and then
//     trades it for the chunk that has been full for longest. A busy worker thus gets as much of the memory as it needs.
//   - Times are the processor's ticks. The reader converts them.
//   - A pusher writes nothing for an op. The worker notes the addresses of the op's variables, and the reader works the
//     dependencies out again. An address keeps no variable alive, so it may come back as another's. The pusher therefore
//     notes the first use of each variable.
//
// A writer publishes an entry by raising its chunk's count, and an op's end by storing its time. A reader holds the lock
// under which chunks are traded, so what has been published stays as it is while it is copied.
package oplog
