package kvstore

import "github.com/varflow/varflow/kvstore/internal/protocol"

// This file has what Save and LoadLatest have in common.

// CheckpointInfo is what a checkpoint of a store has beside its tensors. The fields are those of modelstore.Checkpoint.
type CheckpointInfo struct {
	Iteration int
	// Metadata is saved from worker 0.
	Metadata map[string]string
}

// meetBeforeFolder is meet for a meeting after which all ranks use the folder together.
func (s *Store) meetBeforeFolder(m *meeting) error {
	err := s.meet(m)
	if err != nil && s.negotiation != nil && s.negotiation.Err() != nil {
		// The negotiation has ended, so the meeting may have succeeded on other workers, which would wait for this one.
		_ = closeGroups(err, s.groups.checkpoints)
	}
	return err
}

// askDedicatedServers has worker 0 bring in the ranks that make no calls of their own.
func (s *Store) askDedicatedServers(ask protocol.Ask) *pendingAsk {
	if s.rank != 0 || s.cfg.Servers == 0 {
		return s.askAll(nil, ask, nil)
	}
	return s.askAll(s.roles.servers, ask, nil)
}
