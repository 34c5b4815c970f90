package server

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/varflow/varflow/internal/base/guard"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/internal/saved"
	_ "github.com/varflow/varflow/kvstore/modelstore" // It sets the functions of package pieces.
	"github.com/varflow/varflow/tensor"
)

// Save is this rank's part in a save, for which every worker has stopped calling. So no task changes a share, and they are
// written from where they are. contents has what the rank's worker adds. If withShares is set, the server adds its shares.
func (s *Server) Save(contents pieces.Contents, keep int, withShares bool) (path string, err error) {
	fault := s.beginCheckpointCall()
	defer s.endCheckpointCall()
	if fault == nil && withShares {
		// The other ranks must hear even of an updater that panics or exits.
		_, fault = guard.Call(func() (err error) {
			contents.Pieces, err = s.appendPieces(contents.Pieces)
			return err
		}, func(exit error) { _, _ = pieces.Save(s.cfg.Folder, contents, keep, exit) })
	}
	return pieces.Save(s.cfg.Folder, contents, keep, fault)
}

// beginCheckpointCall returns the reason why this rank cannot take its part, if there is one.
func (s *Server) beginCheckpointCall() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checkpointCalls++
	if s.cfg.Folder.Dir == "" {
		return errors.New("it has no Config.Dir for checkpoints")
	}
	return s.stopped // Stop has failed the pushes that were open, so the keys may be at different steps.
}

func (s *Server) endCheckpointCall() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checkpointCalls--
}

// checkpointPeersLocked returns the ranks for which a save or a load may be waiting. Rank 0 talks to all others.
func (s *Server) checkpointPeersLocked() (ranks []int) {
	group := s.cfg.Folder.Group
	if s.checkpointCalls == 0 || group == nil {
		return nil
	}
	if group.Rank() != 0 {
		return []int{0}
	}
	for rank := 1; rank < group.Size(); rank++ {
		ranks = append(ranks, rank)
	}
	return ranks
}

func (s *Server) appendPieces(list []pieces.Piece) ([]pieces.Piece, error) {
	s.mu.Lock()
	keys := slices.Collect(maps.Values(s.keys))
	s.mu.Unlock()
	slices.SortFunc(keys, func(a, b *key) int { return strings.Compare(a.name, b.name) })

	for _, k := range keys {
		h := k.holding.Load()
		if h == nil {
			continue
		}
		state, err := target{s, k.name, h}.state()
		if err != nil {
			return nil, err
		}
		name := saved.NameInFile(k.name)
		list = append(list, pieces.Piece{Name: name, Shape: h.layout.Shape, Data: h.stored.Buffer()})
		for i, live := range state {
			piece := pieces.Piece{Name: live.kind.Name(name, i), Shape: live.kind.Shape(h.layout.Shape), Data: live.data}
			if live.kind == saved.Scalar && h.layout.IsSplit() {
				piece.Joining = pieces.Replicated
			}
			list = append(list, piece)
		}
	}
	if rate, isSet := s.currentRate(); isSet {
		list = append(list, pieces.Piece{Name: stepper.RateName, Joining: pieces.Replicated, Data: tensor.BufferOf([]float64{rate})})
	}
	return list, nil
}

// Checkpoint is one that all ranks have opened.
type Checkpoint struct {
	pieces.Checkpoint
	// Tensors has the layouts of all its tensors.
	Tensors map[string]pieces.Layout
}

// OpenCheckpoint is this rank's part in opening the latest checkpoint, from which Inits can then read.
func (s *Server) OpenCheckpoint() (c *Checkpoint, damaged []error, err error) {
	s.CloseCheckpoint()
	fault := s.beginCheckpointCall()
	defer s.endCheckpointCall()
	opened, damaged, err := pieces.OpenLatest(s.cfg.Folder, fault)
	if err != nil {
		return nil, damaged, err
	}
	c = &Checkpoint{opened, opened.Layouts()}
	s.checkpoint.Store(c)
	return c, damaged, nil
}

// CloseCheckpoint closes the checkpoint that is open, if one is.
func (s *Server) CloseCheckpoint() {
	if c := s.checkpoint.Swap(nil); c != nil {
		c.Close()
	}
}

// load reads a share, and the updater's state for it, from the open checkpoint.
func (t target) load(name string) error {
	c := t.server.checkpoint.Load()
	if c == nil {
		return errors.New("no checkpoint is open")
	}
	names, hasRemainder := saved.StateNames(name, func(name string) bool { return c.Tensors[name].DType != 0 })
	var sources []stateSource
	for i, name := range names {
		whole := layout.Layout(c.Tensors[name])
		kind, err := saved.KindOf(whole, hasRemainder && i == len(names)-1, t.layout.Len())
		if err != nil {
			return err
		}
		span := kind.Span(t.share.Span)
		sources = append(sources, stateSource{kind, whole.DType, span.Len() * whole.DType.Size(), func(into tensor.Buffer) error {
			return c.Read(name, span.From, into)
		}})
	}
	if err := c.Read(name, t.share.From, t.stored.Buffer()); err != nil || len(sources) == 0 {
		return err
	}
	return t.setState(sources)
}
