package modelstore

import (
	"context"

	"github.com/zeebo/xxh3"

	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/sched/fanout"
	"github.com/varflow/varflow/tensor"
)

// hashEach returns the hash of each of n buffers, which does not depend on where that lives. The host's are spread over the
// workers of the op that ctx belongs to. The others come from their devices in one stream. staging.Scan could show the
// host's too, but only to one worker.
func hashEach(ctx context.Context, n int, buffer func(i int) tensor.Buffer) ([]uint64, error) {
	hashes := make([]uint64, n)
	var streamed []tensor.Buffer
	var places []int // of streamed, in hashes
	for i := range n {
		if b := buffer(i); b.OnDevice() {
			streamed, places = append(streamed, b), append(places, i)
			hashes[i] = xxh3.Hash(nil) // An empty buffer is not visited.
		}
	}
	fanout.Do(ctx, "hash for a checkpoint", n, func(i int) {
		if b := buffer(i); !b.OnDevice() {
			hashes[i] = xxh3.Hash(b.Bytes())
		}
	})
	if len(streamed) == 0 {
		return hashes, nil
	}

	hasher := xxh3.New()
	return hashes, staging.Scan(ctx, streamed, func(i, offset int, piece []byte) error {
		if offset == 0 {
			hasher.Reset()
		}
		_, _ = hasher.Write(piece) // It cannot fail.
		hashes[places[i]] = hasher.Sum64()
		return nil
	})
}
