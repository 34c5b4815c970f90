package dataparallel

import (
	"context"
	"errors"
	"maps"

	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/vars"
)

// ElasticTrainer returns a trainer for one view of an elastic job, whose Config.State is the replica's, and whose engine
// is too. Call it at the start of train, with train's context. It gives the variables the job's state.
//
// Each Step is one commit of the view. It fails with elastic.ErrSkipped if the step has failed on some rank, and then
// counts. Return any other error from train.
func (r *Replica) ElasticTrainer(ctx context.Context, v *elastic.View) (*Trainer, error) {
	if v == nil {
		return nil, errors.New("dataparallel: ElasticTrainer needs a view")
	}
	if err := r.engine.Do(ctx, func(context.Context) error { return r.copyToVariables() }, r.reads...); err != nil {
		return nil, err
	}
	t := newTrainer(r.model, v.Session(), viewState{r, v})
	t.shared = maps.Clone(r.model.inState) // The job has given all ranks the same state.
	return t, nil
}

// viewState is the stateKeeper of an elastic job. The update runs as the op of a commit's apply, so the variables too
// change only in a step that all ranks apply.
type viewState struct {
	*Replica
	view *elastic.View
}

func (s viewState) endStep(ctx context.Context, failure error, update func() error) error {
	gradients, updated := vars.New("GoMLX's gradients"), vars.New("GoMLX's update")
	s.engine.Push(ctx, ops.Op{Name: "combine gradients", Run: func(context.Context) error { return failure }}, vars.Overwrite(gradients))
	outcome := s.view.Commit(ctx, func(p ops.Pusher) {
		p.Push(ctx, ops.Op{Name: "update variables", Run: s.updateOp(update)}, append([]vars.Access{vars.Overwrite(updated)}, s.overwrites...)...)
	}, gradients)

	// The update may run after the view has ended, and the caller must not get the variables back while it does.
	ctx = context.WithoutCancel(ctx)
	if err := s.engine.Wait(ctx, outcome); err != nil {
		return err
	}
	return s.engine.Wait(ctx, updated)
}
