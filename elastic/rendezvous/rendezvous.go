package rendezvous

import (
	"context"
	"errors"
	"time"
)

// Rendezvous is one process's connection to the place where a job meets. It offers keys that are written once, a watch
// on them, and the presence of the processes. Nothing is ever deleted.
//
// Create may be called from several goroutines at once, and beside Watch. Close comes after all other calls have returned.
// An error of Create or Watch is taken for an outage, and the call is made again, unless it wraps [ErrGone].
type Rendezvous interface {
	// Create stores value under key, unless the key exists, which is no error. Only Watch tells whose value it holds.
	// After an error the key may or may not have been created. Create does not keep value.
	//
	// A key is 1 to [MaxKeyBytes] ASCII letters, digits, hyphens and dots, and does not begin with a dot.
	// A value has 1 to [MaxValueBytes] bytes.
	Create(ctx context.Context, key string, value []byte) error

	// Watch waits until there is something that it has not returned yet, and returns it, or fails when ctx ends. Its first
	// success returns at once, with every key and process that was there when the connection was opened, and this process.
	// Every connection gets every key, with the same value, but in any order. Calls of Watch do not overlap.
	Watch(ctx context.Context) (Changes, error)

	// Close makes this process [Gone], and frees the connection. During an outage it gives up after about
	// Config.PeerTimeout, and the process becomes [Silent].
	Close() error
}

// The limits of a key and its value.
const (
	MaxKeyBytes   = 128
	MaxValueBytes = 1 << 20
)

// Changes is what one call of Watch has found. The caller may keep and change it.
type Changes struct {
	// Keys are the new keys. Each is returned once.
	Keys map[string][]byte
	// Processes has those that are new or whose presence has changed, by their ids.
	Processes map[string]Presence
}

// Presence is what a rendezvous knows of a process that has opened it.
type Presence int

const (
	// Present is a process that shows signs of life.
	Present Presence = iota + 1
	// Silent is one that has shown none for about Config.PeerTimeout. It may be dead, stopped or cut off, and is Present again
	// if it comes back.
	Silent
	// Gone is one that has closed its connection, or is dead for certain. That is final. A job may go back to a checkpoint
	// on the strength of it, so a rendezvous that is not sure says Silent.
	Gone
)

// ErrGone is wrapped by the errors of a connection whose own process counts as [Gone], as after a kill that a test has
// feigned. The process then leaves its job at once.
var ErrGone = errors.New("the rendezvous counts this process as gone")

// Config is what a driver is told beside the URL.
type Config struct {
	// ProcessID names the process that connects. It is spelled as a key is, and no other connection ever has it.
	ProcessID string
	// PeerTimeout is how long this process may show no sign of life before it is [Silent]. A driver may round it up.
	PeerTimeout time.Duration
}
