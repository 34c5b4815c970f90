package longbatch

import (
	"context"
	"slices"
	"sync"

	"github.com/varflow/varflow/collective/backend"
)

// pieceMessages is the length of the short calls.
const pieceMessages = 64

// IsLong tells whether a call in a group of this size has far more messages than lanes.
func IsLong(sends, recvs []backend.Message, size int) bool {
	return len(sends)+len(recvs) > 4*pieceMessages+8*size
}

// Exchange gives each lane a goroutine, so that all make progress together. The first failure stops the others.
func Exchange(ctx context.Context, b backend.Backend, sends, recvs []backend.Message) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var first sync.Once
	var failure error
	var lanes sync.WaitGroup
	start := func(messages []backend.Message, exchange func(piece []backend.Message) error) {
		byPeer := map[int][]backend.Message{}
		for _, m := range messages {
			byPeer[m.Peer] = append(byPeer[m.Peer], m)
		}
		for _, lane := range byPeer {
			lanes.Go(func() {
				for piece := range slices.Chunk(lane, pieceMessages) {
					if err := exchange(piece); err != nil {
						first.Do(func() { failure = err })
						cancel()
						return
					}
				}
			})
		}
	}
	start(sends, func(piece []backend.Message) error { return b.Exchange(ctx, piece, nil) })
	start(recvs, func(piece []backend.Message) error { return b.Exchange(ctx, nil, piece) })
	lanes.Wait()
	return failure
}
