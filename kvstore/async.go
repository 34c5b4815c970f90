package kvstore

import "github.com/varflow/varflow/kvstore/internal/protocol"

// asyncMode has the servers apply each push alone.
type asyncMode struct{ withServers }

func (asyncMode) agreesOnPushes() bool { return false }

func (asyncMode) routeOf(*pushCall) route { return byServers }

func (asyncMode) deliverPush(p *pushCall, _ agreement) { p.send(alone) }

// noteUnsentPush has the servers count the push all the same, so that it holds no other worker's pull back.
func (m asyncMode) noteUnsentPush(p *pushCall) {
	if m.core.cfg.MaxStaleness == 0 || !p.entry.isPlaced.Load() {
		return
	}
	// This runs before the op gives its key up, and a link keeps its order, so no later Init overtakes these.
	skips := p.entry.newRequests(p.priority)
	for i := range skips {
		skips[i].Ask = &protocol.Skip{Key: p.entry.key.name, Clock: p.clock}
	}
	m.core.send(skips, func(error) {})
}
