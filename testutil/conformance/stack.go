package conformance

import (
	"strings"
	"sync"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/horovod"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const ruleCrossing = "a failure on one rank reaches all, and the next step works"

// steps runs three steps of an exchange of gradients on an engine. In the second, the last rank's gradient has failed.
// This rank's are on d, or on the host if that is nil.
func (c *check) steps(e *engine.Engine, d *device.Device, exchange func(grad *tensor.Tensor)) {
	const n = 5000
	values := c.ordinaryValues(tensor.F32)
	for step := range 3 {
		c.doing("step %d of 3, on %d float32", step+1, n)
		grad, mirror := tensor.On(vars.New("grad"), newOn(d, tensor.F32, n)), tensor.NewBuffer(tensor.F32, n)
		fill(mirror.Bytes(), values.input(c.rank, step, n))
		c.copyBuffer(grad.Buffer(), mirror)
		if step == 1 && c.rank == c.size-1 {
			e.Push(c.ctx, ops.Op{Name: "load", Invalid: errOnPurpose}, vars.Write(grad))
		}
		exchange(grad)
		if err := e.Wait(c.ctx, grad); step == 1 {
			c.require(err != nil && strings.Contains(err.Error(), errOnPurpose.Error()), ruleCrossing, "got: %v", err)
		} else {
			c.requireNoError(err)
			c.copyBuffer(mirror, grad.Buffer())
			c.requireBytes(mirror.Bytes(), tensor.F32, values.result(collective.Sum, step, n), ruleResult)
		}
	}
}

func (c *check) engine() *engine.Engine {
	e, err := engine.New(engine.Config{Workers: 2})
	c.requireNoError(err)
	return e
}

func checkHorovod(c *check, d *device.Device) {
	e := c.engine()
	defer e.Close(c.ctx)
	s, err := horovod.New(c.ctx, e, c.shared, horovod.Config{})
	c.requireNoError(err)
	defer s.Close(c.ctx)
	c.steps(e, d, func(grad *tensor.Tensor) { s.AllReduce(c.ctx, "grad", grad, grad, collective.Sum) })
}

func checkKVStore(c *check, d *device.Device) {
	e := c.engine()
	defer e.Close(c.ctx)
	s, err := kvstore.New(c.ctx, e, kvstore.Config{Group: c.shared})
	c.requireNoError(err)
	defer s.Close(c.ctx)
	var first sync.Once
	c.steps(e, d, func(grad *tensor.Tensor) {
		first.Do(func() { s.Init(c.ctx, "grad", grad) })
		s.PushPull(c.ctx, "grad", grad, grad)
	})
}
