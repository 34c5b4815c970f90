package kvstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/data/staging"
	"github.com/varflow/varflow/kvstore/internal/layout"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Init pushes an op that stores a copy of rank 0's value under key. Every worker calls it, with a tensor of the same dtype
// and shape, and workers may init their keys in any order. It heals a key that has failed. If it fails, so does the key,
// until the next Init.
func (s *Store) Init(ctx context.Context, key string, value *tensor.Tensor) {
	if !ops.AtReplay(ctx, func(ctx context.Context) { s.Init(ctx, key, value) }) {
		s.initFrom(ctx, key, s.originOf(value))
	}
}

// InitTable is Init for a key that starts on its servers, so that no worker need ever hold all of it. Each server fills its
// rows with zeros, and then gives them to [Config.FillTable], if that is set. The shape has at least one dimension.
func (s *Store) InitTable(ctx context.Context, key string, dtype tensor.DType, shape ...int) {
	shape = slices.Clone(shape)
	if ops.AtReplay(ctx, func(ctx context.Context) { s.InitTable(ctx, key, dtype, shape...) }) {
		return
	}
	from := origin{source: protocol.FromFunction, layout: layout.Layout{DType: dtype, Shape: shape}}
	err := from.layout.Check()
	if err == nil && len(shape) == 0 {
		err = errors.New("a table needs a shape, which begins with its number of rows")
	}
	if err != nil {
		from = origin{invalid: fmt.Errorf("key %q: %w", key, err)}
	}
	s.initFrom(ctx, key, from)
}

// Broadcast is Init with src and then Pull into dst, which may be src. It gives every worker rank 0's value.
func (s *Store) Broadcast(ctx context.Context, key string, dst, src *tensor.Tensor) {
	s.Init(ctx, key, src)
	s.Pull(ctx, key, dst)
}

// origin is what an Init makes a key of.
type origin struct {
	source  protocol.Source
	layout  layout.Layout
	invalid error

	value tensor.Buffer // for FromBody, on the workers that send it
	reads []vars.Access
	name  string // for FromCheckpoint: the value's name there

	// onDevice says that the value, the state or the residuals are on a device.
	onDevice bool

	state     *savedState     // only in a Restore
	residuals *savedResiduals // nil if none were saved
}

// originOf names only rank 0's tensor to the engine. The others give their layout and no more.
func (c *core) originOf(value *tensor.Tensor) origin {
	from := origin{source: protocol.FromBody, layout: layout.Of(value)}
	if c.rank == 0 || value == nil { // The engine refuses nil.
		from.reads = []vars.Access{vars.Read(value)}
	}
	if c.rank == 0 && value != nil {
		from.value, from.onDevice = value.Buffer(), value.OnDevice()
	}
	return from
}

// signature is what the workers' Inits must share.
func (from *origin) signature() agree.Signature {
	by := ""
	switch {
	case from.source == protocol.FromFunction:
		by = " from InitTable"
	case from.source == protocol.FromCheckpoint:
		by = " from LoadLatest"
	case from.state != nil:
		by = " from Restore"
	}
	return agree.Signature(from.layout.String() + by)
}

func (from *origin) whereToPrepare() preparation {
	switch {
	case from.onDevice:
		return prepareOnCopyQueue
	case from.residuals != nil:
		return prepareOnWorker
	}
	return prepareAtOnce
}

// initCall gives a key a new entry.
type initCall struct {
	call
	origin
	chosenServer int
	leftServers  []int // those that have a share of the key's last entry, and get none of this one
}

func (s *Store) initFrom(ctx context.Context, name string, from origin) {
	ctx = s.awaitCapacity(ctx)
	k := s.lockOrAddKey(name)
	defer k.callMu.Unlock()
	k.latest = &entry{key: k.key, Layout: from.layout, bytes: from.layout.Len() * from.layout.DType.Size()}
	if s.requestLog != nil {
		k.latest.shape, k.latest.mesh = from.layout.String(), s.mesh
	}

	i := &initCall{origin: from, chosenServer: s.chooseServerLocked(k.latest)}
	i.begin(s, k)
	i.call.invalid = cmp.Or(i.call.invalid, from.invalid)
	i.needAgreement(k, verbInit)
	access := append(slices.Clip(from.reads), vars.Overwrite(&k.initVar), vars.Overwrite(&k.roundVar))
	i.submitOp(ctx, i, k.callNameLocked(verbInit), from.whereToPrepare(), access)
}

func (i *initCall) prepare() (agree.Offer, error) {
	offer := agree.Offer{Signature: i.signature(), Bytes: i.entry.bytes, Choice: i.chosenServer}
	if err := i.download(); err != nil {
		return offer, err
	}
	if i.residuals == nil || !i.core.compresses(i.entry) {
		return offer, nil
	}
	return offer, i.entry.residual.restore(i.residuals, i.entry.Len(), i.core.rank, i.core.workers)
}

// download gives the call host copies of what it sends from a device. They last only as long as the call, and the value
// does not use the entry's hostCopy, since a table that then gets only rows would keep that for nothing.
func (i *initCall) download() (err error) {
	ctx := i.core.copyContext
	if i.value, err = staging.ToHost(ctx, i.value); err != nil || i.state == nil || !i.core.isFirstWorker() {
		return err
	}
	return i.state.download(ctx)
}

func (i *initCall) proceed(a agreement) {
	e, servers := i.entry, i.core.roles.servers
	e.place(servers, a.choice)
	if last := e.key.placed; last != nil && last.IsSplit() && !e.IsSplit() {
		i.leftServers = slices.Delete(slices.Clone(servers), a.choice, a.choice+1)
	}
	e.key.placed = e
	i.core.mode.deliverInit(i, a)
}

func (i *initCall) send(serial int) {
	e := i.entry
	ends := callback.Split(i.end, len(e.shares)+len(i.leftServers))
	for n, sh := range e.shares {
		i.sendShare(sh, serial, ends[n])
	}
	for n, server := range i.leftServers {
		// A server that is lost does not fail a key that it no longer holds.
		done := ends[len(e.shares)+n]
		i.request(server, &protocol.Drop{Key: e.key.name, Serial: serial}, nil, func(error) { done(nil) })
	}
}

// sendShare gives a server its share, and in a Restore then the updater's state for that.
func (i *initCall) sendShare(sh share, serial int, done callback.Done) {
	var body []byte
	if i.source == protocol.FromBody && i.core.isFirstWorker() {
		body = sh.Of(i.value).Bytes()
	}
	ask := &protocol.Init{Key: i.entry.key.name, Serial: serial, Layout: i.entry.Layout, Span: sh.Span, Source: i.source, Name: i.name}
	i.request(sh.server, ask, body, func(err error) {
		if err != nil || i.state == nil {
			done(err)
			return
		}
		withoutBlocking(i.entry.bytes, func() {
			var state []byte
			if i.core.isFirstWorker() {
				state = i.state.encode(sh.Span)
			}
			i.request(sh.server, &protocol.SetState{Key: ask.Key, Serial: serial}, state, done)
		})
	})
}

func (i *initCall) request(server int, ask protocol.Ask, body []byte, done callback.Done) {
	i.core.mesh.Send(&mesh.Outgoing{Server: server, Priority: i.priority, Ask: ask, Body: body, Done: done})
}
