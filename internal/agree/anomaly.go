package agree

import (
	"context"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/tensor"
)

// AllDetectAnomalies tells whether every rank has set Config.DetectsAnomalies.
func (n *Negotiator[T]) AllDetectAnomalies() bool { return n.allDetectAnomalies }

// onAllRanks tells whether every rank of g has passed true.
func onAllRanks(ctx context.Context, g *collective.Group, own bool) (bool, error) {
	flag := []int32{0}
	if own {
		flag[0] = 1
	}
	buf := tensor.BufferOf(flag)
	err := g.AllReduce(ctx, buf, buf, collective.Min)
	return flag[0] == 1, err
}
