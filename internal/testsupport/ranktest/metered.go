package ranktest

import (
	"context"
	"sync/atomic"

	"github.com/varflow/varflow/collective/backend"
)

// Metered returns b, adding to bytes what it and its splits send. It hides b's native collectives.
func Metered(b backend.Backend, bytes *atomic.Int64) backend.Backend { return metered{b, bytes} }

type metered struct {
	backend.Backend
	bytes *atomic.Int64
}

func (m metered) Exchange(ctx context.Context, sends, recvs []backend.Message) error {
	for _, message := range sends {
		m.bytes.Add(int64(len(message.Data)))
	}
	return m.Backend.Exchange(ctx, sends, recvs)
}

func (m metered) Split(ctx context.Context, ranks []int) (backend.Backend, error) {
	b, err := m.Backend.Split(ctx, ranks)
	if b == nil {
		return nil, err
	}
	return metered{b, m.bytes}, err
}
