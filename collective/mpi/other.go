//go:build !linux && !darwin

package mpi

import (
	"context"
	"errors"
	"fmt"

	"github.com/varflow/varflow/collective/backend"
)

func open(context.Context, backend.Job) (backend.Backend, error) { return nil, probe() }

func probe() error {
	return fmt.Errorf("the mpi back end needs Linux or macOS: %w", errors.ErrUnsupported)
}
