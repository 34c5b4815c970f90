package dataparallel

import (
	"github.com/gomlx/gomlx/pkg/core/tensors"

	"github.com/varflow/varflow/gomlx/dataparallel"
	"github.com/varflow/varflow/horovod"
)

// ErrEndOfData is wrapped by the failure of a step for which some rank's dataset had no batch left.
//
// Deprecated: Use [dataparallel.ErrEndOfData], which is the same error.
var ErrEndOfData = dataparallel.ErrEndOfData

// Config is what train.NewTrainer takes.
//
// Deprecated: Use [dataparallel.Config].
type Config = dataparallel.Config

// Trainer is one rank's share of the training.
//
// Deprecated: Use [dataparallel.Trainer].
type Trainer = dataparallel.Trainer

// New returns a trainer in which all ranks count alike whatever the sizes of their batches, and in which the variables that
// a forward pass changes stay each rank's own.
//
// Deprecated: Use [dataparallel.New], which counts all samples alike, and keeps those variables the same on all ranks.
func New(s *horovod.Session, cfg Config) (*Trainer, error) {
	cfg.LocalStatistics = true
	if cfg.BatchWeight == nil {
		cfg.BatchWeight = func(_, _ []*tensors.Tensor) float64 { return 1 }
	}
	return dataparallel.New(s, cfg)
}
