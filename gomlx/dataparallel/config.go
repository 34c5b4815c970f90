package dataparallel

import (
	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/metrics"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
)

// Config is what train.NewTrainer takes, and how the ranks are combined. Give all ranks the same settings, but each its
// own context and metrics.
type Config struct {
	Backend backends.Backend
	Context *mlcontext.Context
	Model   train.ModelFn
	// Loss may be nil if the model calls train.AddLoss.
	Loss train.LossFn
	// Optimizer must be a train.OptimizeWithGradients, as SGD and Adam are.
	Optimizer optimizers.Interface
	// Name is the name that the trainer uses in the session. "" means "gomlx".
	Name string

	// TrainMetrics are updated by each [Trainer.Step], and EvalMetrics by [Trainer.Eval]. They see the labels and
	// predictions of all ranks as one batch, which every rank then holds. The loss needs no metric.
	TrainMetrics, EvalMetrics []metrics.Interface

	// BatchWeight tells how much a rank's batch counts beside the others'. It is what the loss is a mean over, such as the
	// tokens that a mask leaves. A batch of weight 0 is left out. nil means its rows: the first input's first dimension.
	BatchWeight func(inputs, labels []*tensors.Tensor) float64

	// LocalStatistics leaves the variables that a forward pass changes each rank's own: the statistics of batch
	// normalization, the state of the random numbers and the like. The ranks then differ, so [NewReplica] refuses it.
	LocalStatistics bool
}
