package horovod

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// comparison is the small all-reduce by which the ranks of an update make sure that equal gradients will give them
// equal weights. It needs no gradient, so it travels during the backward pass.
//
// The settings that never change go in its signature, which the session compares. Those that do change go in its data,
// each beside its negative, so that a maximum gives both ends of the range. The data also has a flag for each slot,
// which is set if the rank has used it. And it reads the weights and their state, so that a rank on which any of them
// has failed, and could not be stepped, fails the update on all. So does one whose device has no room for them.
type comparison struct {
	data []int64 // a pair for each setting that changes, and then the flags
	own  [settingCount]float64
	keys []*stepper.Key // by slot; nil from the first that could not be found
	err  error
	// remembers says that the optimizer's step depends on the earlier ones.
	remembers bool
}

// The settings that change. None is negative, so the bits of each are in the order of its values.
const (
	settingSteps = iota // taken so far, over all slots
	settingRate
	settingScheduledRate // the greatest of any slot
	settingLossScale

	settingCount
)

// fixedSettings lists the settings that never change.
func (o *Optimizer) fixedSettings() []string {
	hash := func(what string, of func(s *slot) string) string {
		h := sha256.New()
		for _, s := range o.slots {
			fmt.Fprintf(h, "%q", of(s))
		}
		return fmt.Sprintf("%s that hash to %x", what, h.Sum(nil)[:8])
	}
	scaling := "no LossScaling"
	if o.scale.dynamic() {
		scaling = fmt.Sprintf("LossScaling %+v", o.scale.cfg)
	}
	return append(o.local.Describe(),
		fmt.Sprint("ClipNorm ", o.cfg.ClipNorm), fmt.Sprint("SkipUnused ", o.cfg.SkipUnused), scaling,
		hash(fmt.Sprint(len(o.slots), " names of stepped parameters"), func(s *slot) string { return s.name }),
		hash("dtypes and shapes of weights", func(s *slot) string { return fmt.Sprintf("%v%v", s.value.DType(), s.value.Shape()) }),
		hash("ForKey settings", func(s *slot) string { return fmt.Sprint(s.settings) }))
}

// push returns the variable of the result.
func (c *comparison) push(ctx context.Context, o *Optimizer, gradients []gradient) vars.Ref {
	c.data = make([]int64, 2*settingCount+len(gradients))
	for i := range gradients {
		if gradients[i].used {
			c.data[2*settingCount+i] = 1
		}
	}
	data := tensor.Wrap(c.data)
	r := inPlaceAllReduce(agree.SettingsPrefix+o.name(), data, collective.Max, Priority(math.MaxInt32))
	r.settings = o.settings

	// The keys are looked up for each update, since the user may have reset one.
	keys := make([]*stepper.Key, len(o.slots))
	c.keys = keys
	r.extraAccess = []vars.Access{vars.Read(o.scale)}
	for i, s := range o.slots {
		keys[i], r.invalid = o.local.Key(s.name, s.value)
		if r.invalid != nil {
			break
		}
		r.extraAccess = append(r.extraAccess, vars.Read(s.value))
		for _, t := range keys[i].Tensors {
			r.extraAccess = append(r.extraAccess, vars.Read(t))
		}
	}
	r.invalid = cmp.Or(r.invalid, o.scale.checkOwner())
	var rate func() float64
	r.extraAccess, rate = o.local.Rate.ForOp(r.extraAccess)

	r.atTurn = func(context.Context) error { return c.fill(o, keys, rate()) }
	r.report = func(err error) {
		c.err = err
		// Ranks whose parameters differ also wait for gradients that never come, so the update may not end soon.
		if errors.Is(err, collective.ErrMismatch) {
			o.warnMismatch.Do(func() { o.warn("the ranks' optimizers differ", zap.Error(err)) })
		}
	}
	o.session.beginCopy(r).push(ctx)
	return data
}

// fill puts in this rank's settings, at the comparison's turn.
func (c *comparison) fill(o *Optimizer, keys []*stepper.Key, rate float64) error {
	for _, s := range o.slots {
		weights := staging.NamedTensor{Name: s.name, Tensor: s.value}
		if err := weights.Prepare(); err != nil {
			return err
		}
	}
	c.own[settingRate] = rate
	c.own[settingLossScale] = o.scale.Value()
	for _, k := range keys {
		scheduled, err := o.local.NextRate(k, rate)
		if err != nil {
			return err
		}
		c.own[settingScheduledRate] = max(c.own[settingScheduledRate], scheduled)
		c.own[settingSteps] += float64(k.Steps())
		c.remembers = c.remembers || o.local.Remembers(k)
	}
	for i, value := range c.own {
		bits := int64(math.Float64bits(value))
		c.data[2*i], c.data[2*i+1] = bits, -bits
	}
	return checkLossScale(o.scale.Value())
}

// verdict returns the reason, if there is one, why the ranks must not take this update.
func (c *comparison) verdict(o *Optimizer) error {
	switch {
	case c.data == nil || c.err != nil:
		return c.err
	case c.differs(settingRate):
		return c.mismatch(settingRate, "learning rates", "set it on all ranks, or call BroadcastState")
	case c.differs(settingLossScale):
		return c.mismatch(settingLossScale, "loss scales", "call BroadcastState")
	case c.differs(settingSteps):
		// This is no error, because programs that broadcast only the weights after a Join have to keep running.
		if c.remembers {
			o.warnBehind.Do(func() {
				o.warn("the ranks' optimizers have taken different numbers of steps, so their weights will drift apart: " +
					"after a Join or a restore, call BroadcastState as well as BroadcastParameters")
			})
		}
	case c.differs(settingScheduledRate):
		return c.mismatch(settingScheduledRate, "scheduled rates", "give all ranks the same Schedule")
	}
	return nil
}

func (c *comparison) differs(setting int) bool { return c.data[2*setting] != -c.data[2*setting+1] }

func (c *comparison) mismatch(setting int, what, remedy string) error {
	greatest := math.Float64frombits(uint64(c.data[2*setting]))
	least := math.Float64frombits(uint64(-c.data[2*setting+1]))
	return fmt.Errorf("%w: the ranks' %s range from %v to %v, and this rank's is %v: %s",
		collective.ErrMismatch, what, least, greatest, c.own[setting], remedy)
}

func (c *comparison) usedByAnyRank(slot int) bool { return c.data[2*settingCount+slot] != 0 }
