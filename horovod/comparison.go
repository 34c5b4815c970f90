package horovod

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/stepper"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// comparison is the small all-reduce by which the ranks of an update make sure that equal gradients will give them
// equal weights. It needs no gradient, so it travels during the backward pass.
//
// The settings that never change go in its signature, which the session compares. Those that do change go in its data,
// each beside its negative, so that a maximum gives both ends of the range. The data also has a flag for each slot,
// which is set if the rank has used it. And it reads the weights and their state, so that a rank on which any of them
// has failed, and could not be stepped, fails the update on all.
type comparison struct {
	data []int64 // a pair for each of the measures, and then the flags
	own  [measureCount]float64
	err  error
	// remembers says that the optimizer's step depends on the earlier ones.
	remembers bool
}

// The settings that change. None is negative, so the bits of each are in the order of its values.
const (
	measureSteps = iota // taken so far, over all slots
	measureRate
	measureScheduledRate // the greatest of any slot
	measureLossScale

	measureCount
)

// comparisonPrefix begins the name of a comparison in the session. No user's name is likely to.
const comparisonPrefix = internalMark + "settings "

// describe lists the settings that never change.
func (o *Optimizer) describe() ([]string, error) {
	hash := sha256.New()
	for _, s := range o.slots {
		key, err := o.local.Key(s.name, s.value)
		if err != nil {
			return nil, err
		}
		fmt.Fprintf(hash, "%q %v %v\n", s.name, s.value, key.KeySettings)
	}
	scaling := "no LossScaling"
	if o.scale.dynamic() {
		scaling = fmt.Sprintf("LossScaling %+v", o.scale.cfg)
	}
	return append(o.local.Describe(),
		fmt.Sprint("ClipNorm ", o.cfg.ClipNorm), fmt.Sprint("SkipUnused ", o.cfg.SkipUnused), scaling,
		fmt.Sprintf("%d parameters whose names, dtypes, shapes and ForKey settings hash to %x", len(o.slots), hash.Sum(nil)[:8])), nil
}

// pushComparison returns the variable of the result.
func (u *update) pushComparison(ctx context.Context) vars.Ref {
	c := &u.comparison
	c.data = make([]int64, 2*measureCount+len(u.slots))
	data := []*tensor.Tensor{tensor.Wrap(c.data)}
	r := allReduceRequest(data, data, collective.Max, []Option{Priority(math.MaxInt32)})
	r.settings = u.settings

	keys := make([]*stepper.Key, len(u.slots))
	access, rate := u.local.Rate.ForOp(append(make([]vars.Access, 0, 2+4*len(keys)), vars.Read(u.scale)))
	for i, s := range u.slots {
		var err error
		if keys[i], err = u.local.Key(s.name, s.value); err != nil {
			r.invalid = err
			break
		}
		access = append(access, vars.Read(s.value))
		for _, t := range keys[i].Tensors {
			access = append(access, vars.Read(t))
		}
		if u.gradients[i].used {
			c.data[2*measureCount+i] = 1
		}
	}
	r.also = access
	r.inspect = func(context.Context) error { return u.measure(keys, rate()) }
	r.report = func(err error) {
		c.err = err
		// Ranks whose parameters differ also wait for gradients that never come, so the update may not end soon.
		if errors.Is(err, collective.ErrMismatch) {
			u.warnMismatch.Do(func() { u.warn("the ranks' optimizers differ", zap.Error(err)) })
		}
	}
	u.session.push(ctx, comparisonPrefix+u.name(), r)
	return data[0]
}

// measure fills in this rank's settings, at the comparison's turn.
func (u *update) measure(keys []*stepper.Key, rate float64) error {
	c := &u.comparison
	c.own[measureRate], c.own[measureLossScale] = rate, u.scale.Value()
	for _, k := range keys {
		scheduled, err := u.local.NextRate(k, rate)
		if err != nil {
			return err
		}
		c.own[measureScheduledRate] = max(c.own[measureScheduledRate], scheduled)
		c.own[measureSteps] += float64(k.Steps())
		c.remembers = c.remembers || u.local.Remembers(k)
	}
	for i, value := range c.own {
		bits := int64(math.Float64bits(value))
		c.data[2*i], c.data[2*i+1] = bits, -bits
	}
	return checkLossScale(u.scale.Value())
}

// checkComparison returns the reason, if there is one, why the ranks must not take this update.
func (u *update) checkComparison() error {
	c := &u.comparison
	switch {
	case c.data == nil || c.err != nil:
		return c.err
	case c.differs(measureRate):
		return c.mismatch(measureRate, "learning rates", "set it on all ranks, or call BroadcastState")
	case c.differs(measureLossScale):
		return c.mismatch(measureLossScale, "loss scales", "call BroadcastState")
	case c.differs(measureSteps):
		// Broadcasting the weights alone is enough for plain SGD. Otherwise it lets the replicas drift, though training goes on.
		if c.remembers {
			u.warnBehind.Do(func() {
				u.warn("the ranks' optimizers have taken different numbers of steps, so their weights will drift apart: " +
					"after a Join or a restore, call BroadcastState as well as BroadcastParameters")
			})
		}
	case c.differs(measureScheduledRate):
		return c.mismatch(measureScheduledRate, "scheduled rates", "give all ranks the same Schedule")
	}
	return nil
}

func (c *comparison) differs(measure int) bool { return c.data[2*measure] != -c.data[2*measure+1] }

func (c *comparison) mismatch(measure int, what, remedy string) error {
	greatest, least := math.Float64frombits(uint64(c.data[2*measure])), math.Float64frombits(uint64(-c.data[2*measure+1]))
	return fmt.Errorf("%w: the ranks' %s range from %v to %v, and this rank's is %v: %s",
		collective.ErrMismatch, what, least, greatest, c.own[measure], remedy)
}

func (c *comparison) usedByAnyRank(slot int) bool { return c.data[2*measureCount+slot] != 0 }
