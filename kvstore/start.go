package kvstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/launch/hvdenv"
	"github.com/varflow/varflow/internal/sched/devicework"
	"github.com/varflow/varflow/kvstore/internal/mesh"
	"github.com/varflow/varflow/kvstore/internal/pieces"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/kvstore/internal/server"
	"github.com/varflow/varflow/tensor"
)

// groups are a store's own. All are nil if it has one rank.
type groups struct {
	mesh        *collective.Group
	checkpoints *collective.Group
	workers     *collective.Group // nil on a dedicated server
}

// start checks the settings, and starts the server, the mesh and the negotiation.
func (c *core) start(ctx context.Context) error {
	ranks := 1
	if c.cfg.Group != nil {
		c.rank, ranks = c.cfg.Group.Rank(), c.cfg.Group.Size()
	}
	c.workers = ranks - c.cfg.Servers
	limits := agree.Limits{Warning: c.cfg.StallWarning, Timeout: c.cfg.StallTimeout}
	err := c.cfg.check(ranks)
	if c.engine == nil {
		err = errors.New("New needs an engine")
	}
	if err == nil && ranks > 1 {
		err = hvdenv.FillStallLimits(&limits.Warning, &limits.Timeout)
	}
	if ranks > 1 {
		err = c.makeGroups(ctx, err)
	}
	if err != nil {
		return err
	}

	c.copyContext = devicework.WithEngine(context.Background(), c.engine)
	c.mode = newMode(c)
	c.roles = c.mode.roles(ranks)
	c.loads = make([]int, len(c.roles.servers))
	c.requestLog = newRequestLog(c.recorder)
	c.startServing(limits)
	c.listenToEngine()
	if c.groups.workers == nil || c.workers == 1 {
		return nil
	}
	// This comes after the mesh has started, since only that ends the workers' group if its parent ends.
	c.negotiation, err = startNegotiation(ctx, c, limits)
	if err != nil {
		return errors.Join(err, c.stop(err))
	}
	return nil
}

// makeGroups fails the other ranks too if this one's settings are invalid.
func (c *core) makeGroups(ctx context.Context, invalid error) (err error) {
	g := &c.groups
	if g.mesh, err = c.cfg.Group.Duplicate(flight.WithPrivacy(ctx, flight.Private)); err != nil {
		return cmp.Or(invalid, err)
	}
	c.recorder = flight.RecorderOf(g.mesh)
	defer func() {
		if err != nil {
			err = errors.Join(err, closeGroups(err, g.workers, g.checkpoints, g.mesh))
		}
	}()
	if invalid != nil {
		return invalid
	}
	if err := c.compareSettings(ctx); err != nil {
		return err
	}
	if g.checkpoints, err = g.mesh.Duplicate(ctx); err != nil {
		return err
	}
	const workersColor, noGroup = 0, -1
	color := workersColor
	if c.rank >= c.workers {
		color = noGroup
	}
	g.workers, err = g.mesh.Split(ctx, color, c.rank)
	return err
}

func (c *core) compareSettings(ctx context.Context) error {
	mine := []int32{protocol.Version, int32(c.cfg.Mode), int32(c.cfg.Servers)}
	all := make([]int32, len(mine)*c.groups.mesh.Size())
	if err := c.groups.mesh.AllGather(ctx, tensor.BufferOf(all), tensor.BufferOf(mine)); err != nil {
		return err
	}
	describe := func(settings []int32) string {
		return fmt.Sprintf("%v mode with %d servers (protocol %d)", Mode(settings[1]), settings[2], settings[0])
	}
	byRank := slices.Collect(slices.Chunk(all, len(mine)))
	for rank, theirs := range byRank {
		if !slices.Equal(byRank[0], theirs) {
			return fmt.Errorf("%w: rank 0 has %s, and rank %d %s", collective.ErrMismatch, describe(byRank[0]), rank, describe(theirs))
		}
	}
	return nil
}

func (c *core) startServing(limits agree.Limits) {
	// A shard may take any time to write. The mesh notices a rank that has stopped.
	folder := pieces.Folder{Dir: c.cfg.Dir, Group: c.groups.checkpoints, Timeout: -1}
	c.server = server.New(server.Config{
		Engine:       c.engine,
		Rank:         c.rank,
		FirstWorker:  c.roles.firstWorker,
		Workers:      c.roles.servedWorkers,
		Updater:      c.cfg.Updater,
		FillTable:    c.cfg.FillTable,
		MaxStaleness: c.cfg.MaxStaleness,
		Commands:     c.cfg.Commands,
		Folder:       folder,
		Flight:       c.recorder,
		KeepsRunners: c.groups.mesh != nil,
	})
	c.mesh = mesh.Start(mesh.Config{
		Group:   c.groups.mesh,
		Rank:    c.rank,
		Workers: c.workers,
		Servers: c.roles.sharedServers,
		Server:  c.server,
		Limits:  limits,
		Flight:  c.recorder,
		Logger:  c.engine.Logger(),
		// These groups do not end with their parent by themselves.
		Broken: func(cause error) { _ = closeGroups(cause, c.groups.workers, c.groups.checkpoints) },
	})
}

// closeGroups passes over those that are nil.
func closeGroups(cause error, groups ...*collective.Group) (err error) {
	for _, g := range groups {
		if g != nil {
			err = errors.Join(err, g.CloseWithError(cause))
		}
	}
	return err
}
