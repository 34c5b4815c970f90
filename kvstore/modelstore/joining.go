package modelstore

import (
	"fmt"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/modelstore/internal/safetensors"
)

// This file says how the ranks' pieces make up the tensors of a checkpoint. Its work grows with the number of pieces, and
// not with tensors times ranks, because most of a kvstore's tensors are on one rank only.

// pieceOffer describes a piece to rank 0.
type pieceOffer struct {
	Name     string
	Layout   safetensors.Layout // has the piece's Shape, which for a run is that of the whole tensor
	Joining  pieces.Joining
	Elements int
	Hash     uint64 // of the data, if it is replicated
}

// joinedTensor is a tensor that is being put together from pieces, in rank order.
type joinedTensor struct {
	*pieceOffer         // the first, with which the others must agree
	firstRank, lastRank int
	rankCount           int // of those that have given the name
	elementCount        int // of the runs
	runs                []elementRun
}

// elementRun is a piece that is to be written. So it is not empty, and no second replica.
type elementRun struct {
	rank, piece int
	start       int // in elements of the whole tensor
}

// joinPieces takes each rank's offers, and returns the tensors. It fails unless the pieces fit together.
func joinPieces(offers [][]pieceOffer) ([]*joinedTensor, error) {
	most := 0 // There are at least as many tensors as any one rank has pieces.
	for _, ranksOffers := range offers {
		most = max(most, len(ranksOffers))
	}
	tensors, byName := make([]*joinedTensor, 0, most), make(map[string]*joinedTensor, most)
	for rank, ranksOffers := range offers {
		for piece := range ranksOffers {
			o := &ranksOffers[piece]
			t := byName[o.Name]
			if t == nil {
				t = &joinedTensor{pieceOffer: o, firstRank: rank, lastRank: -1}
				byName[o.Name] = t
				tensors = append(tensors, t)
			}
			if err := t.checkNext(rank, o); err != nil {
				return nil, err
			}
			t.add(rank, piece, o.Elements)
		}
	}
	for _, t := range tensors {
		if t.Joining == pieces.Concatenated && t.elementCount != t.Layout.Elements() {
			return nil, t.mismatch("is %v, and the ranks' runs have %d elements in all", t.Layout, t.elementCount)
		}
	}
	return tensors, nil
}

// checkNext returns an error unless a rank's piece fits with those so far.
func (t *joinedTensor) checkNext(rank int, o *pieceOffer) error {
	switch {
	case rank == t.lastRank:
		return t.mismatch("is given twice by rank %d", rank)
	case o.Joining != t.Joining:
		return t.mismatch("is joined in one way on rank %d, and in another on rank %d", t.firstRank, rank)
	case !o.Layout.Equal(t.Layout):
		return t.mismatch("is %v on rank %d, and %v on rank %d", t.Layout, t.firstRank, o.Layout, rank)
	case o.Joining != pieces.Concatenated && o.Elements != o.Layout.Elements():
		return t.mismatch("is %v, and rank %d, which must give all of it, has %d elements", o.Layout, rank, o.Elements)
	case o.Hash != t.Hash:
		return t.mismatch("differs between ranks %d and %d, which must hold the same bits", t.firstRank, rank)
	}
	return nil
}

func (t *joinedTensor) add(rank, piece, elements int) {
	t.lastRank = rank
	t.rankCount++
	if elements == 0 || (t.Joining == pieces.Replicated && rank != t.firstRank) {
		return
	}
	t.runs = append(t.runs, elementRun{rank, piece, t.elementCount})
	t.elementCount += elements
}

// layout returns the layout of the whole tensor, once all its pieces have been added.
func (t *joinedTensor) layout() safetensors.Layout {
	if t.Joining == pieces.Stacked {
		return t.Layout.Stacked(t.rankCount)
	}
	return t.Layout
}

func (t *joinedTensor) mismatch(what string, args ...any) error {
	return fmt.Errorf("%w: the tensor %q %s", collective.ErrMismatch, t.Name, fmt.Sprintf(what, args...))
}
