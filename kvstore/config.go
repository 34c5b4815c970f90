package kvstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
)

// Mode is the way in which the workers' pushes meet.
type Mode int

const (
	// Sync is the default. It makes round k of a key the k-th push of each worker, added in rank order.
	Sync Mode = iota
	// Async applies each push as it arrives.
	Async
	// AllReduce is Sync with no servers: the pushes are all-reduced, and every rank updates a copy of its own.
	AllReduce
)

func (m Mode) String() string {
	if m < Sync || m > AllReduce {
		return fmt.Sprintf("Mode(%d)", int(m))
	}
	return [...]string{"Sync", "Async", "AllReduce"}[m]
}

// Config sets a store up. The zero value is a local store that assigns. All ranks give the same Mode and Servers.
type Config struct {
	// Group is nil for a local store.
	Group *collective.Group
	// Updater applies each round's sum, on the servers. nil assigns it. Each rank needs one of its own.
	Updater Updater
	Mode    Mode

	// Servers makes that many of the last ranks serve and not work: they call only New and Close.
	// With 0, every rank is a worker and also serves a shard.
	Servers int

	// MaxStaleness, in Async mode, holds a pull back until no other worker is more than that many pushes behind this
	// one on the key. 0 means no bound.
	MaxStaleness int

	// Compression applies to this worker's pushes of float32 keys, except those of some rows.
	Compression Compression

	// FillTable gives their first values to the rows of a table that [Store.InitTable] has put on this rank's server. They
	// begin with firstRow, hold zeros, and are lent for the call. nil leaves the zeros.
	//
	// Calls for different keys may be concurrent. A row's values should depend only on the key and the row's number: several
	// servers may be given the same row, and in AllReduce mode every rank is given all.
	FillTable func(ctx context.Context, key string, firstRow int, rows *tensor.Tensor) error

	// StallWarning and StallTimeout apply, as in horovod.Config, to a round that lacks workers and to a server that does
	// not answer. The calls that wait then fail with horovod.ErrStalled.
	StallWarning, StallTimeout time.Duration

	// Commands are what this rank answers, as a server, to [Store.Command].
	Commands map[string]func(ctx context.Context, body []byte) ([]byte, error)

	// Dir is the only place where this rank writes: its profile when it is told to dump that, and checkpoints. For
	// [Store.Save] and [Store.LoadLatest] it must be the same folder on all ranks.
	Dir string
}

func (c *Config) check(ranks int) error {
	switch {
	case c.Mode < Sync || c.Mode > AllReduce:
		return fmt.Errorf("unknown mode %d", c.Mode)
	case c.Servers < 0 || c.Servers >= ranks:
		return fmt.Errorf("%d servers among %d ranks: at least one rank must work", c.Servers, ranks)
	case c.MaxStaleness < 0 || (c.MaxStaleness > 0 && c.Mode != Async):
		return fmt.Errorf("MaxStaleness is %d: it is for Async mode, and not negative", c.MaxStaleness)
	case c.Mode == AllReduce && (c.Servers > 0 || c.Compression != Compression{}):
		return errors.New("AllReduce mode has neither servers nor compression")
	case hidesLazy(c.Updater):
		return fmt.Errorf("the updater, a %T, embeds an optimizer that is Lazy: give it a TakesRows method, as a RowUpdater has", c.Updater)
	}
	return c.Compression.check()
}
