package modelstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/modelstore/internal/format"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
	"github.com/varflow/varflow/tensor"
)

// pieceSaving is a [saving] with another first round. There a rank does not know beforehand what it will write, since
// that depends on the other ranks' pieces. So each offers its pieces, and rank 0 tells it which go into its shard.
type pieceSaving struct {
	saving
	pieces []pieces.Piece
}

// assignment is rank 0's answer to the offers of one rank.
type assignment struct {
	ShardFolder string
	// Starts has, for each piece, the place of its first element in the whole tensor, or notInShard.
	Starts []int
}

// notInShard marks a piece that is empty, that the checkpoint's own file holds, or of which another rank writes a replica.
const notInShard = -1

// savePieces is [pieces.Save].
func savePieces(f pieces.Folder, c pieces.Contents, keep int, fault error) (path string, err error) {
	folder, invalid := sharedFolderOf(f)
	s := &pieceSaving{saving{sharedFolder: folder, keep: keep, iteration: c.Iteration, metadata: c.Metadata}, c.Pieces}
	return s.runWith(func() (string, error) { return s.divide(cmp.Or(fault, invalid)) })
}

// divide is the first round. It notes what this rank is to write, and returns the name of the folder for the shards.
func (s *pieceSaving) divide(fault error) (shardFolder string, err error) {
	var offers []pieceOffer
	if fault == nil {
		offers, fault = s.offerPieces()
	}
	// The round's name has keep, because ranks that differ in it would not go through the same rounds of pruning.
	round := fmt.Sprintf("Save of iteration %d with keep %d", s.iteration, s.keep)
	assigned, err := gatherAndScatter(s.ranks, round, offers, fault, s.assign)
	if err != nil {
		return "", err
	}
	for i, start := range assigned.Starts {
		if start != notInShard {
			p := s.pieces[i]
			s.rows = append(s.rows, &safetensors.Tensor{Name: p.Name, Layout: layoutInShard(p, start), Data: p.Data})
		}
	}
	return assigned.ShardFolder, nil
}

func (s *pieceSaving) offerPieces() ([]pieceOffer, error) {
	if err := s.checkLabels(); err != nil {
		return nil, err
	}
	offers := make([]pieceOffer, len(s.pieces))
	var replicas []int // the pieces that are compared with other ranks'
	for i, p := range s.pieces {
		if err := checkPiece(p); err != nil {
			return nil, fmt.Errorf("the tensor %q: %w", p.Name, err)
		}
		offers[i] = pieceOffer{
			Name: p.Name, Layout: safetensors.Layout{DType: p.Data.DType(), Shape: p.Shape}, Joining: p.Joining, Elements: p.Data.Len(),
		}
		if p.Joining == pieces.Replicated && s.ranks.size() > 1 {
			replicas = append(replicas, i)
		}
	}
	hashes, err := hashEach(context.Background(), len(replicas), func(i int) tensor.Buffer { return s.pieces[replicas[i]].Data })
	for i, piece := range replicas {
		offers[piece].Hash = hashes[i]
	}
	return offers, err
}

// checkPiece returns an error for a piece that cannot be saved, whatever the other ranks give.
func checkPiece(p pieces.Piece) error {
	switch {
	case p.Joining > pieces.Replicated:
		return fmt.Errorf("there is no joining %d", p.Joining)
	case p.Data.DType() == 0:
		return errors.New("its data has no dtype, which even an empty piece needs")
	}
	if err := safetensors.CheckName(p.Name); err != nil {
		return err
	}
	if err := staging.Prepare(p.Data); err != nil {
		return err
	}
	return safetensors.Layout{DType: p.Data.DType(), Shape: p.Shape}.CheckSize()
}

// assign runs on rank 0. It decides which file holds each piece, and makes the unfinished file.
func (s *pieceSaving) assign(offers [][]pieceOffer) ([]assignment, error) {
	tensors, err := joinPieces(offers)
	if err != nil {
		return nil, err
	}
	assignments := make([]assignment, len(offers))
	for rank := range offers {
		assignments[rank].Starts = slices.Repeat([]int{notInShard}, len(offers[rank]))
	}
	sharded := make([]format.ShardedTensor, 0, len(tensors))
	for _, t := range tensors {
		whole := t.layout()
		inFile, err := whole.FileLayout()
		if err != nil {
			return nil, fmt.Errorf("the tensor %q: %w", t.Name, err)
		}
		switch {
		case len(t.runs) == 0: // An empty tensor is no reason for any rank to write a shard.
			s.replicated = append(s.replicated, &safetensors.Tensor{Name: t.Name, Layout: whole})
		case len(offers) == 1, t.Joining == pieces.Replicated && t.firstRank == 0:
			data := s.pieces[t.runs[0].piece].Data
			s.replicated = append(s.replicated, &safetensors.Tensor{Name: t.Name, Layout: whole, Data: data})
		default:
			sharded = append(sharded, format.ShardedTensor{Name: t.Name, FileLayout: inFile})
			for _, r := range t.runs {
				assignments[r.rank].Starts[r.piece] = r.start
			}
		}
	}
	shardFolder, err := s.makeDraft(sharded)
	for rank := range assignments {
		assignments[rank].ShardFolder = shardFolder
	}
	return assignments, err
}

// layoutInShard returns the layout under which a shard has a piece that is not empty, and begins at this element.
func layoutInShard(p pieces.Piece, start int) safetensors.Layout {
	given, elements := safetensors.Layout{DType: p.Data.DType(), Shape: p.Shape}, p.Data.Len()
	if p.Joining == pieces.Stacked {
		return given.Stacked(1)
	}
	if len(p.Shape) > 0 {
		rowElements := given.Elements() / p.Shape[0]
		if start%rowElements == 0 && elements%rowElements == 0 {
			return given.WithRows(elements / rowElements)
		}
	}
	return safetensors.Layout{DType: given.DType, Shape: []int{elements}}
}
