package kvstore

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/varflow/varflow/callback"
	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/internal/wire"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

const (
	// splitElements is the size from which a key is spread over all servers, as in MXNet.
	splitElements = 1_000_000
	// maxKeyBytes leaves room in a horovod name.
	maxKeyBytes = 4000
)

// entry is a worker's view of a key since its latest Init.
type entry struct {
	*lasting
	key   string
	dtype tensor.DType
	shape []int
	n     int

	clock    int            // pushes so far; under calling
	stage    *tensor.Tensor // for a sum that is not one of the caller's tensors; made under calling, guarded by round
	residual []float32      // guarded by round
}

// lasting is what a key keeps from one Init to the next.
type lasting struct {
	// calling keeps the ops of one call together.
	calling sync.Mutex
	// home is the index of the server of a key that is not split. Its variable holds the failure of the latest Init.
	home *tensor.Tensor
	// choice is what worker 0 has picked for that, and 0 elsewhere.
	choice int32
	// round is overwritten by each push, so it holds the error of the latest round.
	round *vars.Var
	// pulling keeps a worker to one pull of the key at a time.
	pulling *vars.Var
}

func newLasting(key string) *lasting {
	return &lasting{home: tensor.On(vars.New(key), tensor.NewBuffer(tensor.I32, 1)), round: vars.New(key), pulling: vars.New(key)}
}

// refusal needs mu.
func (c *core) refusal(key string) error {
	switch {
	case c.closed:
		return ErrClosed
	case c.rank >= c.workers:
		return errServer
	case len(key) > maxKeyBytes:
		return fmt.Errorf("a key of %d bytes: the limit is %d", len(key), maxKeyBytes)
	}
	return nil
}

// create returns a new entry for key. With an error, it is one that nothing else knows.
func (c *core) create(key string, like *tensor.Tensor) (*entry, error) {
	e := &entry{key: key}
	if like != nil {
		e.dtype, e.shape, e.n = like.DType(), like.Shape(), like.Len()
	}
	if c.cfg.Compression.bits != 0 && e.dtype == tensor.F32 {
		e.residual = make([]float32, e.n)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.entries[key]; old != nil {
		e.lasting = old.lasting
	} else if e.lasting = newLasting(key); c.rank == 0 && e.n < splitElements {
		lightest := slices.Index(c.loads, slices.Min(c.loads))
		e.choice = int32(lightest)
		c.loads[lightest] += max(e.n*e.dtype.Size(), 1)
	}
	err := c.refusal(key)
	if err == nil {
		c.entries[key] = e
	}
	return e, err
}

// find returns the entry of key, or one that nothing else knows, and what is wrong with using these tensors on it.
func (c *core) find(key string, tensors ...*tensor.Tensor) (*entry, error) {
	c.mu.Lock()
	e, err := c.entries[key], c.refusal(key)
	c.mu.Unlock()
	if e == nil {
		return &entry{lasting: newLasting(key), key: key}, cmp.Or(err, fmt.Errorf("%w %q", ErrUnknownKey, key))
	}
	for _, t := range tensors {
		if t != nil && e.dtype != 0 && (t.DType() != e.dtype || !slices.Equal(t.Shape(), e.shape)) {
			return e, fmt.Errorf("%w: key %q holds %v%v, not %v", collective.ErrMismatch, key, e.dtype, e.shape, t)
		}
	}
	return e, nil
}

// share is the elements of a key that one server holds.
type share struct{ server, from, to int }

func (s share) of(b tensor.Buffer) []byte { return b.Slice(s.from, s.to).Bytes() }

// shares may be called by an op that reads e.home.
func (c *core) shares(e *entry) []share {
	if e.n < splitElements {
		return []share{{c.servers[tensor.Data[int32](e.home)[0]], 0, e.n}}
	}
	shares := make([]share, len(c.servers))
	for i, server := range c.servers {
		shares[i] = share{server, i * e.n / len(shares), (i + 1) * e.n / len(shares)}
	}
	return shares
}

// callShares sends the request that prepare makes for each share of a key, and tells done when all have been answered.
func (s *Store) callShares(e *entry, k kind, done callback.Done, prepare func(sh share, m *message, c *call)) {
	shares := s.shares(e)
	for i, done := range callback.Split(done, len(shares)) {
		m, c := message{kind: k, key: e.key, priority: s.priority}, new(call)
		prepare(shares[i], &m, c)
		use := c.done
		c.done = func(answer []byte, err error) {
			if err == nil && c.into != nil && len(answer) != len(c.into) {
				err = fmt.Errorf("key %q: %w", e.key, wire.ErrMalformed)
			}
			if err == nil && use != nil {
				use(answer, nil)
			}
			done(err)
		}
		s.call(shares[i].server, m, c)
	}
}
