package agree

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/ops"
	"github.com/varflow/varflow/tensor"
)

// Negotiator is one rank's end of the protocol. T is what its user keeps with each call.
//
// The user calls Begin in the order of its calls, and Offer when each has its turn. A call that fails, or belongs to a
// pair, comes back through Config.End. Any other comes back in a [Batch], which the user carries out.
//
// All under mu is driven by events: a call's turn, a frame from a neighbour, the end of a batch, a tick. Each goes into the
// machine of one team, and is followed by flushLocked.
type Negotiator[T any] struct {
	cfg   Config[T]
	owner *Owner // usually nil
	// The groups are private duplicates, so that the ranks can negotiate the next batch while one travels.
	control, data, pairGroup *collective.Group

	allDetectAnomalies bool

	goroutines sync.WaitGroup
	writers    sync.WaitGroup // of the pairs
	finished   chan struct{}  // closed once this rank has left, and its goroutines have ended

	mu      sync.Mutex
	changed sync.Cond // for NextBatch
	ending  sync.Cond // the team of all ranks has failed, or a batch has been finished since
	state   state
	failure error // the first of any team
	all     *team[T]
	pairs   map[int]*team[T] // by peer
	batchQueue[T]
	joins

	timer    *time.Timer
	ticking  bool
	lastTick time.Time
	warnings []warning
	status   statusState
	flight   flightState
}

// state is a negotiator's life, as its user sees it:
//
//	running <--> joined
//	   |           |
//	   v           |
//	closing <------+
//	   |
//	   v
//	closed
//
// A failure is no state. It belongs to a team, and a pair can go on when a third rank has left.
type state uint8

const (
	running state = iota
	joined        // it begins no calls until all ranks have joined
	closing       // it begins no calls, and waits for those that it has
	closed        // it has left
)

// Config sets a negotiator up. Its functions are called under the negotiator's lock, so they must neither block nor call it.
type Config[T any] struct {
	Limits
	// BatchBytes is the most that a batch holds, unless it is of one use.
	BatchBytes int
	// Recurs, if set, tells which names will be used again and again. They are kept from their first use, and the bound on
	// kept names is lifted. It is for a user that has state for each such name anyway.
	Recurs func(name string) bool
	// DetectsAnomalies says that this rank's engine does. See AllDetectAnomalies.
	DetectsAnomalies bool

	Logger *zap.Logger
	// Context, if set, has the values for all transfers, such as where a device's work is traced. It must never end.
	Context context.Context

	// Closed is the error of what is asked of this rank after Close, and Left is the reason that the other ranks hear.
	Closed, Left error

	// End is given each call that has been offered and is in no batch, once.
	End func(c *Call[T], err error)
	// Contrast puts two signatures that differ into words.
	Contrast func(a, b Signature) (inA, inB string)
	// Agreed, if set, is told of each use that this rank has made and that is going to be transferred.
	Agreed func(d *Decision[T])

	// LogKind is that of its log in the flight recorder.
	LogKind flight.Kind
	// Describe, if set, puts a signature into words for a flight record. It is called with no lock.
	Describe func(Signature) string
	// Engine, if set, is one whose stall warnings are recorded as the negotiator's own are.
	Engine ops.Pusher
	// Stalled, if set, is told of a stall for which flight records are written, so that ranks outside the group can hear of it.
	Stalled func(reason string)
}

// protocol is checked by Open. It changes with the meaning of any message, or of any signature.
const protocol = 5

// Open starts a negotiator. All ranks of g call it. It does not use g afterwards, but fails if g is closed or aborted.
func Open[T any](ctx context.Context, g *collective.Group, cfg Config[T]) (*Negotiator[T], error) {
	if err := checkProtocol(ctx, g); err != nil {
		return nil, err
	}
	allDetectAnomalies, err := onAllRanks(ctx, g, cfg.DetectsAnomalies)
	if err != nil {
		return nil, err
	}
	if cfg.Context == nil {
		cfg.Context = uncancelled
	}
	// The logs of the session or store are kept on the recorder of the control group, so the others need none.
	control, err := g.Duplicate(flight.WithPrivacy(ctx, flight.Private))
	if err != nil {
		return nil, err
	}
	unrecorded := flight.WithPrivacy(ctx, flight.Unrecorded)
	data, err := g.Duplicate(unrecorded)
	if err != nil {
		return nil, errors.Join(err, closeAll(err, control))
	}
	pairGroup, err := g.Duplicate(unrecorded)
	if err != nil {
		return nil, errors.Join(err, closeAll(err, control, data))
	}
	n := &Negotiator[T]{
		cfg: cfg, control: control, data: data, pairGroup: pairGroup, finished: make(chan struct{}), pairs: map[int]*team[T]{},
	}
	n.status.cameLast = make([]uint64, g.Size())
	n.allDetectAnomalies = allDetectAnomalies
	n.changed.L, n.ending.L = &n.mu, &n.mu
	n.flight.recorder = flight.RecorderOf(control)
	if n.owner = ownerOf(ctx); n.owner != nil {
		n.cfg.Left = n.owner.Left
		if n.flight.recorder != nil {
			n.flight.recorder.SetView(n.owner.View)
		}
	}

	var writers sync.WaitGroup
	n.mu.Lock()
	defer n.mu.Unlock()
	n.all = n.startTeam(placeInTree(g.Rank(), g.Size(), fanout), n.control, &writers)
	n.all.log = n.newLog(n.flight.recorder, cfg.LogKind, keptCalls)
	n.listenToEngine()
	n.all.transfers = &n.batchQueue
	n.goroutines.Go(func() { n.closeAfterFailure(&writers) })
	return n, nil
}

func checkProtocol(ctx context.Context, g *collective.Group) error {
	versions := []int32{protocol, -protocol}
	buf := tensor.BufferOf(versions)
	if err := g.AllReduce(ctx, buf, buf, collective.Max); err != nil {
		return err
	}
	if newest, oldest := versions[0], -versions[1]; newest != oldest {
		return fmt.Errorf("%w: the ranks speak versions %d and %d of its protocol", collective.ErrMismatch, oldest, newest)
	}
	return nil
}

// Rank is this rank's number.
func (n *Negotiator[T]) Rank() int { return n.control.Rank() }

// Size is the number of ranks.
func (n *Negotiator[T]) Size() int { return n.control.Size() }

// Err returns nil until this rank learns of a lost rank or an abort, or has closed.
func (n *Negotiator[T]) Err() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state >= closing && n.failure != nil {
		return n.cfg.Closed
	}
	return n.failure
}
