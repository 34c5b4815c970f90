package agree

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// network runs the machines of all ranks, and delivers their messages through the codec in a seeded order. The value of a
// call says which of its name it is on its rank, from 1.
type network struct {
	t       *testing.T
	random  *rand.Rand
	ranks   []*testRank
	links   map[route]*testLink
	busy    []route // that have messages
	bytes   int
	limit   int                      // of a batch; with 0 the root decides nothing
	observe func(r route, m message) // if set, is told of each message as it arrives
}

var testLimits = Limits{Warning: time.Minute, Timeout: time.Hour}

type route struct{ from, to int }

type testRank struct {
	*machine[int]
	made    map[string]int
	stopped bool
	decided [][]Decision[int]
	logged  []stallNotice
}

type testLink struct {
	encoder encoder
	decoder decoder
	sent    []message
}

func newNetwork(t *testing.T, size, fanout int, seed uint64) *network {
	n := &network{t: t, random: rand.New(rand.NewPCG(seed, 0)), links: map[route]*testLink{}, limit: math.MaxInt}
	for rank := range size {
		n.ranks = append(n.ranks, &testRank{machine: newMachine[int](placeInTree(rank, size, fanout), testLimits), made: map[string]int{}})
	}
	return n
}

func (r *testRank) beginCall(name string) *Call[int] {
	c := r.begin(name)
	r.made[name]++
	c.Value = r.made[name]
	return c
}

func (r *testRank) giveTurn(c *Call[int], o Offer) {
	c.hadTurn, c.part = true, partOf(o, r.rank)
	r.offer(c)
}

func partOf(o Offer, rank int) (p Part) {
	o.fill(&p, rank)
	return p
}

func (r *testRank) call(name string, o Offer) { r.giveTurn(r.beginCall(name), o) }

// collect does what the machines ask for.
func (n *network) collect() {
	for root := n.ranks[0]; n.limit > 0 && !root.ready.empty(); {
		root.release(n.limit)
	}
	for _, r := range n.ranks {
		for _, e := range r.send {
			for neighbour, to := range r.neighbours {
				if e.to.has(neighbour) {
					n.post(route{r.rank, to}, e)
				}
			}
		}
		r.decided, r.logged = append(r.decided, r.batches...), append(r.logged, r.stalls...)
		r.clearOutput()
	}
}

func (n *network) post(r route, e envelope) {
	if n.ranks[r.to].stopped {
		return
	}
	if n.links[r] == nil {
		n.links[r] = new(testLink)
	}
	l := n.links[r]
	if l.encoder.empty() {
		n.busy = append(n.busy, r)
	}
	l.encoder.add(&e.message, e.repeats)
	l.sent = append(l.sent, e.message)
}

// deliver sends up to that many frames, and checks that each arrives as it was sent.
func (n *network) deliver(frames int) {
	for n.collect(); frames > 0 && len(n.busy) > 0; frames-- {
		i := n.random.IntN(len(n.busy))
		r := n.busy[i]
		n.busy = slices.Delete(n.busy, i, i+1)
		l, receiver := n.links[r], n.ranks[r.to]
		frame := l.encoder.take(nil)
		n.bytes += len(frame)
		var got []message
		require.NoError(n.t, l.decoder.decode(frame, func(m *message) error {
			got = append(got, *m)
			if n.observe != nil {
				n.observe(r, *m)
			}
			return receiver.receive(slices.Index(receiver.neighbours, r.from), m)
		}))
		require.Equal(n.t, l.sent, got)
		l.sent = nil
		n.collect()
	}
}

func (n *network) settle() { n.deliver(math.MaxInt) }

// agreed returns rank 0's decisions, having checked that all ranks have the same, and that no use is left.
func (n *network) agreed() []Decision[int] {
	withoutCalls := func(r *testRank) []Decision[int] {
		decisions := slices.Concat(r.decided...)
		for i := range decisions {
			decisions[i].Call = nil
		}
		return decisions
	}
	for _, r := range n.ranks {
		require.Equal(n.t, withoutCalls(n.ranks[0]), withoutCalls(r))
		require.Zero(n.t, r.openUses)
		require.Zero(n.t, r.undecided)
	}
	return slices.Concat(n.ranks[0].decided...)
}
