package agree

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The scripts deliver all messages after each event. These tests interleave them.

func TestTheKthCallsMeet(t *testing.T) {
	const names, uses = 3, 4
	for seed := range uint64(100) {
		size := 1 + int(seed)%20
		n := newNetwork(t, size, 2+int(seed)%3, seed)
		var turns []func()
		for i := range size * names * uses {
			r := n.ranks[i%size]
			c := r.beginCall(strconv.Itoa(i / size % names))
			turns = append(turns, func() { r.giveTurn(c, Offer{Signature: Signature(strconv.Itoa(c.Value))}) })
		}
		n.random.Shuffle(len(turns), reflect.Swapper(turns))
		for _, turn := range turns {
			turn()
			n.deliver(n.random.IntN(3))
		}
		n.settle()

		require.Len(t, n.agreed(), names*uses)
		for _, r := range n.ranks {
			seen := map[string]int{}
			for _, d := range slices.Concat(r.decided...) {
				seen[d.Name]++
				require.Nil(t, d.trouble)
				require.Equal(t, seen[d.Name], d.Call.Value)
			}
		}
	}
}

func TestJoinedRanksStandIn(t *testing.T) {
	const size = 7
	for seed := range uint64(100) {
		n := newNetwork(t, size, 2, seed)
		for epoch := range 2 {
			left, busy := n.random.Perm(size), n.random.Perm(size) // rank r makes left[r] calls, and then joins
			for len(busy) > 0 {
				i := n.random.IntN(len(busy))
				if rank := busy[i]; left[rank] > 0 {
					left[rank]--
					n.ranks[rank].call("x", Offer{})
				} else {
					busy = slices.Delete(busy, i, i+1)
					n.ranks[rank].join()
				}
				n.deliver(n.random.IntN(4))
			}
			n.settle()
			decisions := n.agreed()[epoch*size:]
			require.Len(t, decisions, size)
			for i, d := range decisions[:size-1] {
				require.Equal(t, i+1, d.Joined)
			}
			require.Equal(t, JoinName, decisions[size-1].Name)
		}
	}
}

func TestTheOrderOfMergingDoesNotChangeADecision(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		parts := make([]Part, 6)
		for rank := range parts {
			o := Offer{Signature: Signature(rune('a' + random.IntN(8)/6)), Step: Step{random.IntN(8) / 6, random.IntN(2) == 0}, Priority: -random.IntN(3)}
			if random.IntN(8) == 0 {
				o.Fault = errors.New("fault")
			}
			parts[rank] = partOf(o, rank)
		}
		mergeAtRandom := func() Part {
			left := slices.Clone(parts)
			for len(left) > 1 {
				random.Shuffle(len(left), reflect.Swapper(left))
				left[1].merge(&left[0])
				left = left[1:]
			}
			left[0].Last = 0
			return left[0]
		}
		require.Equal(t, mergeAtRandom(), mergeAtRandom())
	}
}

func TestKnownNamesCostBitsAlthoughTheStepChanges(t *testing.T) {
	const size, names = 5, 1000
	n := newNetwork(t, size, fanout, 1)
	for step := range 3 {
		n.bytes = 0
		for _, r := range n.ranks {
			for i := range names {
				r.call(fmt.Sprint("model/layer/", i), Offer{Signature: "a description of the call", Step: Step{step, true}})
			}
		}
		n.settle()
	}
	require.Len(t, n.agreed(), 3*names)
	require.Less(t, 8*n.bytes, 2*(size-1)*names, "less than a bit for a name on a link")
}

func TestNamesUsedOnceAreNotKept(t *testing.T) {
	n := newNetwork(t, 2, fanout, 1)
	for i := range 10_000 {
		for _, r := range n.ranks {
			r.call(strconv.Itoa(i), Offer{})
		}
		n.settle()
	}
	// A few may be mistaken for earlier ones by their hashes.
	require.Less(t, len(n.ranks[0].names.byText), 10)
	require.Less(t, len(n.links[route{1, 0}].encoder.table), 10)
}

func TestANameWhosePriorityChangesTakesOneEntry(t *testing.T) {
	n := newNetwork(t, 2, fanout, 1)
	for i := range 100 {
		for _, r := range n.ranks {
			r.call("x", Offer{Priority: -i / 2})
		}
		n.settle()
	}
	require.Len(t, n.links[route{1, 0}].decoder.table, 1)
}

func TestANameTableThatIsFullStartsAfresh(t *testing.T) {
	r := newNetwork(t, 1, fanout, 1).ranks[0]
	waiting := r.beginCall("0")
	for i := 1; i <= usualKeptNames+100; i++ {
		for range 2 {
			r.call(strconv.Itoa(i), Offer{})
			r.release(0)
			r.clearOutput()
		}
	}
	require.Less(t, len(r.names.byText), 200)
	r.giveTurn(waiting, Offer{})
	r.release(0)
	require.Same(t, waiting, r.batches[0][0].Call)
}

func TestTheTablesOfALinkWrapAroundInStep(t *testing.T) {
	var l testLink
	for i := range 3 * usualKeptNames {
		m, old := message{name: strconv.Itoa(i)}, message{name: strconv.Itoa(i / 2)}
		sent := []message{m, m, old}
		for i := range sent {
			l.encoder.add(&sent[i], true)
		}
		got, err := decodeAll(&l.decoder, l.encoder.take(nil))
		if err != nil || !slices.Equal(sent, got) {
			require.Equal(t, sent, got, err)
		}
	}
	require.Len(t, l.encoder.indices, usualKeptNames)
}

func decodeAll(d *decoder, frame []byte) (messages []message, err error) {
	err = d.decode(frame, func(m *message) error {
		messages = append(messages, *m)
		return nil
	})
	return messages, err
}

// Whatever a peer sends, a machine answers or reports an error, and does not panic.
func FuzzMessages(f *testing.F) {
	faulty, usual := Offer{Fault: errors.New("fault")}, Offer{Signature: "s", Step: Step{1, true}}
	for _, m := range []message{
		{name: "x", part: partOf(usual, 2)}, {name: "x", part: partOf(faulty, 2)}, {name: JoinName}, {signal: closingNotice{}}, {signal: endOfBatch{}},
		{signal: demand{expire, "x", 0}}, {signal: stallNotice{"x", spans{only(4)}}}, {signal: introduction{4, 2}},
		{signal: pulse{true, 1, nobody}}, {signal: piece{0, 1}},
	} {
		var e encoder
		for range 3 {
			e.add(&m, true)
		}
		f.Add(e.take(nil))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		messages, err := decodeAll(new(decoder), frame)
		if err != nil {
			return
		}
		var e encoder
		for i := range messages {
			e.add(&messages[i], true)
		}
		again, err := decodeAll(new(decoder), e.take(nil))
		require.NoError(t, err)
		require.Equal(t, messages, again)

		m := newMachine[int](placeInTree(1, 7, 2), Limits{time.Second, time.Minute})
		for _, msg := range messages[:min(len(messages), 100)] {
			_, _, _ = m.receive(parent, &msg), m.receive(1, &msg), m.tick(10*time.Second, false)
		}
	})
}
