package meetplan

import (
	"context"
	"net"
)

// Role is a rank's part in a meeting. The hub is the rank that listens, and to which the others connect.
type Role int

// The roles.
const (
	// ByRank makes rank 0 the hub.
	ByRank Role = iota
	// Hub and Guest are for a launcher that tells which ranks are on the meeting's host, but not where rank 0 is.
	Hub
	Guest
)

// Plan is what a launcher adds to the address of a meeting. The zero value adds nothing.
type Plan struct {
	Role Role
	// SparePorts are where the hub listens, in this order, if another program holds the port of the address.
	SparePorts []int
	// OtherHosts are further names or addresses of the hub's host.
	OtherHosts []string

	// Listener, if set, is where the hub listens. The meeting takes it over.
	Listener net.Listener
	// Met, if set, is called when all ranks have met, or else with those that this rank knows that it could not reach.
	Met func(unreached []int)
}

// TellMet calls Met if there is one.
func (p *Plan) TellMet(unreached ...int) {
	if p.Met != nil {
		p.Met(unreached)
	}
}

// Route is how the other ranks see this one, where NAT, a service or a tunnel makes that differ from its own view.
type Route struct {
	// Host is the rank's own address. The other fields apply only to a listener there.
	Host string
	// OutsideHosts are the addresses that the other ranks see in place of Host.
	OutsideHosts []string
	// Forwarded are the hosts and ports that have led to Port of this rank, which is then the hub.
	Forwarded []string
	Port      int
}

// State belongs to one rank's start. tcp.Meet reads Plan and sets Route, which tcp.Open then reads.
type State struct {
	Plan  Plan
	Route Route
}

type key struct{}

// With returns a context that carries s.
func With(ctx context.Context, s *State) context.Context { return context.WithValue(ctx, key{}, s) }

// Of returns the state of a context, or an empty one.
func Of(ctx context.Context) *State {
	if s, ok := ctx.Value(key{}).(*State); ok {
		return s
	}
	return new(State)
}
