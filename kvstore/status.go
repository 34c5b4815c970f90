package kvstore

import (
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// statusState is what a store keeps only for its status.
type statusState struct {
	entry    liveset.Entry
	progress agree.Progress
}

// Status says what the store is doing now.
func (s *Store) Status() live.Status { return s.readStatus() }

func (c *core) readStatus() live.Status {
	return live.Status{Kind: live.Store, ID: c.status.entry.ID(), Step: c.status.progress.Step()}
}

func (c *core) withdrawStatus() { c.status.entry.Remove() }

func (c *core) publishStatus() { liveset.Add(&c.status.entry, c, (*core).readStatus) }
