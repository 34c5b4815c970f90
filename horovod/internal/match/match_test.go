package match

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// network runs the machines of all ranks, and delivers their messages through the codec in a seeded order.
type network struct {
	t        *testing.T
	random   *rand.Rand
	now      time.Duration
	machines []*Machine
	links    map[[2]int]*testLink
	busy     [][2]int
	decided  [][]Decision
	excused  [][]string
	stalls   [][]Stall
	bytes    int
}

type testLink struct {
	Encoder
	Decoder
	queue []Message
}

func newNetwork(t *testing.T, size, fanout int, seed uint64) *network {
	n := &network{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), links: map[[2]int]*testLink{},
		decided: make([][]Decision, size), excused: make([][]string, size), stalls: make([][]Stall, size),
	}
	for rank := range size {
		n.machines = append(n.machines, New(Config{rank, size, fanout, time.Minute, time.Hour}))
	}
	return n
}

func (n *network) offer(rank int, name, call string) {
	n.machines[rank].Offer(n.now, &Part{Name: name, Call: Claim{rank, call}})
}

func (n *network) collect() {
	n.machines[0].Release(math.MaxInt)
	for rank, m := range n.machines {
		for _, e := range m.Send {
			key := [2]int{rank, e.To}
			if n.links[key] == nil {
				n.links[key] = new(testLink)
			}
			l := n.links[key]
			if l.queue = append(l.queue, e.Message); len(l.queue) == 1 {
				n.busy = append(n.busy, key)
			}
		}
		n.decided[rank] = append(n.decided[rank], slices.Concat(m.Batches...)...)
		n.excused[rank], n.stalls[rank] = append(n.excused[rank], m.Excused...), append(n.stalls[rank], m.Stalls...)
		m.Clear()
	}
}

// deliver empties up to the given number of links.
func (n *network) deliver(links int) {
	for n.collect(); links > 0 && len(n.busy) > 0; links-- {
		i := n.random.IntN(len(n.busy))
		key := n.busy[i]
		n.busy = slices.Delete(n.busy, i, i+1)
		l := n.links[key]
		frame, _ := l.Encoder.Append(nil, l.queue)
		messages, err := l.Decoder.Append(nil, frame)
		require.NoError(n.t, err)
		require.Equal(n.t, l.queue, messages)
		l.queue, n.bytes = nil, n.bytes+len(frame)
		for _, m := range messages {
			require.NoError(n.t, n.machines[key[1]].Receive(n.now, key[0], &m))
		}
		n.collect()
	}
}

func (n *network) settle() { n.deliver(math.MaxInt) }

func (n *network) pass(d time.Duration) {
	n.now += d
	for _, m := range n.machines {
		require.NoError(n.t, m.Tick(n.now))
	}
	n.settle()
}

// agreed returns the decisions, having checked that all ranks have the same and keep nothing.
func (n *network) agreed() []Part {
	parts := make([][]Part, len(n.machines))
	for rank, m := range n.machines {
		for _, d := range n.decided[rank] {
			parts[rank] = append(parts[rank], d.Part)
		}
		require.Equal(n.t, parts[0], parts[rank])
		require.True(n.t, m.Idle())
	}
	return parts[0]
}

func TestTheKthUsesMeet(t *testing.T) {
	for seed := range uint64(100) {
		size := 1 + int(seed)%20
		n := newNetwork(t, size, 2+int(seed)%3, seed)
		var offers [][2]int
		for i := range size * 3 * 4 {
			offers = append(offers, [2]int{i % size, i / size % 3})
		}
		n.random.Shuffle(len(offers), reflect.Swapper(offers))
		made := map[[2]int]int{}
		for _, o := range offers {
			made[o]++
			n.offer(o[0], strconv.Itoa(o[1]), strconv.Itoa(made[o]))
			n.deliver(n.random.IntN(3))
		}
		n.settle()

		decisions := n.agreed()
		require.Len(t, decisions, 12)
		seen := map[string]int{}
		for _, d := range decisions {
			seen[d.Name]++
			require.Equal(t, Part{Name: d.Name, Call: Claim{0, strconv.Itoa(seen[d.Name])}}, d)
		}
	}
}

func TestTheLowestRanksAreNamed(t *testing.T) {
	n := newNetwork(t, 12, 2, 1)
	for rank := 11; rank >= 0; rank-- {
		switch {
		case rank == 0 || rank == 9:
			n.machines[rank].Offer(0, &Part{Name: "x", Fault: Claim{rank, "fault"}})
		case rank >= 7:
			n.offer(rank, "x", "odd")
		default:
			n.offer(rank, "x", "usual")
		}
	}
	n.settle()
	require.Equal(t, []Part{{Name: "x", Call: Claim{1, "usual"}, Other: Claim{7, "odd"}, Fault: Claim{0, "fault"}}}, n.agreed())
}

func TestAStallIsReportedAndThenExpires(t *testing.T) {
	n := newNetwork(t, 7, 2, 1) // 0 has the subtrees 1 to 3, and 4 to 6
	for rank := range 4 {
		n.offer(rank, "x", "call")
	}
	n.offer(4, "x", "call")
	n.pass(59 * time.Second)
	require.Empty(t, slices.Concat(n.stalls...))
	n.pass(time.Minute)
	require.Equal(t, []Stall{{"x", "some of ranks 4 to 6"}}, n.stalls[3])
	require.Equal(t, []Stall{{"x", "rank 5, rank 6"}}, n.stalls[4])

	n.pass(time.Hour)
	require.Equal(t, []int{5, 6}, n.agreed()[0].AbsentRanks())
	require.Equal(t, [][]string{5: {"x"}, 6: {"x"}}, n.excused)
	require.True(t, n.decided[5][0].Mine)
}

func TestASilentRankIsNamed(t *testing.T) {
	n := newNetwork(t, 3, 2, 1)
	n.offer(0, "x", "call")
	n.offer(1, "x", "call")
	n.settle()
	require.NoError(t, n.machines[0].Tick(time.Hour))
	require.EqualError(t, n.machines[0].Tick(3*time.Hour), `no answer about "x" from rank 2`)
}

func TestAClosingRankFailsOnlyTheUsesThatLackIt(t *testing.T) {
	for closer := range 7 {
		n := newNetwork(t, 7, 2, uint64(closer))
		n.offer(closer, "x", "call")
		n.machines[closer].Close(0)
		for range 2 {
			for rank := range 7 {
				if rank != closer {
					n.offer(rank, "x", "call")
				}
			}
		}
		n.settle()
		decisions := n.agreed()
		require.False(t, decisions[0].doomed())
		require.Equal(t, Claim{closer, "closed"}, decisions[1].Closed)
		require.False(t, n.decided[closer][1].Mine)
	}
}

func TestJoinedRanksStandIn(t *testing.T) {
	for seed := range uint64(100) {
		const size = 7
		n := newNetwork(t, size, 2, seed)
		for range 2 {
			clear(n.decided)
			left, busy := n.random.Perm(size), n.random.Perm(size) // rank r makes left[r] uses, and then joins
			for len(busy) > 0 {
				i := n.random.IntN(len(busy))
				rank, name := busy[i], "x"
				if left[rank]--; left[rank] < 0 {
					name, busy = JoinName, slices.Delete(busy, i, i+1)
				}
				n.offer(rank, name, "call")
				n.deliver(n.random.IntN(4))
			}
			n.settle()
			decisions := n.agreed()
			require.Len(t, decisions, size)
			for i, d := range decisions[:size-1] {
				require.Equal(t, i+1, d.Idle)
			}
			require.Equal(t, JoinName, decisions[size-1].Name)
		}
	}
}

func TestPriorityOrdersBatches(t *testing.T) {
	m := New(Config{Size: 1, Fanout: 2})
	for i, name := range []string{"a", "b", "a", "c"} {
		m.Offer(0, &Part{Name: name, Priority: i, Bytes: 10, Call: Claim{0, name + strconv.Itoa(i)}})
	}
	var batches [][]string
	for i := range 2 {
		m.Release(35)
		batches = append(batches, nil)
		for _, d := range m.Batches[i] {
			batches[i] = append(batches[i], d.Call.Text)
		}
	}
	require.Equal(t, [][]string{{"c3", "b1", "a0"}, {"a2"}}, batches)
}

func TestKnownNamesCostBits(t *testing.T) {
	const size, names = 5, 1000
	n := newNetwork(t, size, Fanout, 1)
	for range 3 {
		n.bytes = 0
		for i := range size * names {
			n.offer(i%size, fmt.Sprint("model/layer/", i/size), "a description of the call")
		}
		n.settle()
	}
	require.Less(t, 8*n.bytes, 2*(size-1)*names, "less than a bit for a name on a link")
}

func TestNamesUsedOnceAreNotKept(t *testing.T) {
	var e Encoder
	for i := range 100_000 {
		e.Append(nil, []Message{{Kind: offer, Part: Part{Name: strconv.Itoa(i)}}})
	}
	require.Less(t, len(e.table), 100)
}

func TestTablesWrapAroundInStep(t *testing.T) {
	var l testLink
	for i := range 3 * tableSlots {
		m, old := Message{Kind: offer, Index: i}, Message{Kind: offer, Index: i / 2}
		sent := []Message{m, m, m, old}
		frame, _ := l.Encoder.Append(nil, sent)
		got, err := l.Decoder.Append(nil, frame)
		require.NoError(t, err)
		require.True(t, slices.Equal(sent, got))
	}
	require.Len(t, l.slots, tableSlots)
}

// Whatever a peer sends, a machine answers or reports an error, and does not panic.
func FuzzMessages(f *testing.F) {
	var e Encoder
	for kind := range kinds {
		m := Message{Kind: kind, Part: Part{Name: "x", Call: Claim{1, "c"}}}
		frame, _ := e.Append(nil, []Message{m, m, m})
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		messages, err := new(Decoder).Append(nil, frame)
		if err != nil {
			return
		}
		again, _ := new(Encoder).Append(nil, messages)
		decoded, err := new(Decoder).Append(nil, again)
		require.NoError(t, err)
		require.Equal(t, messages, decoded)

		m := New(Config{1, 7, 2, time.Second, time.Minute})
		for i, msg := range messages[:min(len(messages), 100)] {
			now := time.Duration(i) * 10 * time.Second
			_, _, _ = m.Receive(now, 0, &msg), m.Receive(now, 2, &msg), m.Tick(now)
		}
	})
}
