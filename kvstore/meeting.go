package kvstore

import (
	"cmp"
	"context"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
)

// meeting is a use that no op stands for. It succeeds on all workers or on none.
type meeting struct {
	name  string
	offer agree.Offer
	// transfer, if set, is what the workers do together once they have agreed.
	transfer func(ctx context.Context, g *collective.Group, choice int) error

	outcome callback.Future
}

// meet blocks until all workers have come to a meeting of the same name. A worker that is alone makes no transfer.
func (c *core) meet(m *meeting) error {
	if c.negotiation == nil {
		return m.offer.Fault
	}
	use, err := c.negotiation.Begin(m.name)
	if err != nil {
		return err
	}
	use.Value = m
	c.negotiation.Offer(use, &m.offer)
	return m.outcome.Wait(context.Background()) // It ends with the negotiation.
}

// shareOutcome returns an error on all workers if any has one. A worker that has one gets its own.
func (c *core) shareOutcome(name string, own error) error {
	shared := c.meet(&meeting{name: name, offer: agree.Offer{Fault: own}})
	return cmp.Or(own, shared)
}

func (m *meeting) goAhead(a agreement) {
	if m.transfer == nil {
		m.end(nil)
		return
	}
	a.transfers.add(func(ctx context.Context, g *collective.Group) error { return m.transfer(ctx, g, a.choice) }, m.end)
}

func (m *meeting) end(err error) { m.outcome.Done(err) }
