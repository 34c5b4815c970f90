//go:build !linux

package shm

import (
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
)

// Open is the back end's factory. It fails on this system.
func Open(context.Context, backend.Job) (backend.Backend, error) { return nil, probe() }

func probe() error { return fmt.Errorf("shm needs Linux: %w", errors.ErrUnsupported) }
