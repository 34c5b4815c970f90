//go:build !linux

package shm

import (
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/sched/recording"
)

// Open is the back end's factory. It fails on this system.
func Open(ctx context.Context, _ backend.Job) (backend.Backend, error) {
	if err := recording.Forbid(ctx, "shm.Open"); err != nil {
		return nil, err
	}
	return nil, probe()
}

func probe() error { return fmt.Errorf("shm needs Linux: %w", errors.ErrUnsupported) }
