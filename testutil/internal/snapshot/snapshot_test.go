package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"reflect"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sourcegraph/conc/panics"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

func mustTake(result any) *Value {
	taken, err := Take(result)
	if err != nil {
		panic(err)
	}
	return taken
}

type layer struct {
	Name    string
	weights *tensor.Tensor
}

type ring struct {
	next *ring
	n    float64
}

// terse is an error whose text does not show its code.
type terse struct{ code float64 }

func (*terse) Error() string { return "terse" }

// traced is an error that keeps its stack in both of the usual ways.
type traced struct {
	text    []byte
	callers []uintptr
	n       float64
}

func (traced) Error() string { return "traced" }

// elsewhere calls fn on a new goroutine, at a new depth, so that its stack is like no other.
func elsewhere(fn func() error) (err error) {
	var descend func(depth int32)
	descend = func(depth int32) {
		if depth > 0 {
			descend(depth - 1)
			return
		}
		err = fn()
	}
	var other sync.WaitGroup
	other.Go(func() { descend(depths.Add(1) % 4 * 50) })
	other.Wait()
	return err
}

var depths atomic.Int32

// Each of these results holds a number, at the given path.
var holders = []struct {
	name, path string
	holding    func(n float64) any
}{
	{"a float", "", func(n float64) any { return n }},
	{"a pointer to a pointer", "", func(n float64) any { return new(new(float32(n))) }},
	{"a slice", "[1]", func(n float64) any { return []float64{math.NaN(), n} }},
	{"an array in an interface", "[0][1]", func(n float64) any { return []any{[2]float32{0, float32(n)}} }},
	{"a half float", "[0]", func(n float64) any { return []tensor.Float16{tensor.ToFloat16(float32(n))} }},
	{"a map", `["a"]`, func(n float64) any { return map[string]float64{"a": n, "b": math.NaN()} }},
	{"a key that is a struct", `[{1, "x"}]`, func(n float64) any {
		return map[struct {
			n int
			s string
		}]float64{{1, "x"}: n}
	}},
	{"a tensor", "[1][0]", func(n float64) any { return tensor.Wrap([]float64{0, 0, 0, n, 0, 0}, 2, 3) }},
	{"a scalar tensor", "", func(n float64) any { return tensor.Wrap([]float64{n}).Reshape() }},
	{"a view", "[0]", func(n float64) any { return tensor.Wrap([]float64{float64(depths.Add(1)), n}).Slice(1, 2) }},
	{"a buffer", "[0]", func(n float64) any { return tensor.BufferOf([]tensor.BFloat16{tensor.ToBFloat16(float32(n))}) }},
	{"a tensor deep inside", `["net"][1].weights[0]`, func(n float64) any {
		return map[string][]layer{"net": {{}, {"last", tensor.Wrap([]float32{float32(n)})}}}
	}},
	{"keys that are tensors", "[a *tensor.Tensor]", func(n float64) any {
		return map[*tensor.Tensor]float64{tensor.New[int8](1): 7, tensor.New[int8](2): n, tensor.New[int8](3): 8}
	}},
	{"a cycle of pointers", ".next.n", func(n float64) any {
		first := &ring{}
		first.next = &ring{first, n}
		return first
	}},
	{"a cycle of a slice and a map", `[1]["n"]`, func(n float64) any {
		s, m := make([]any, 2), map[string]any{"n": n}
		s[0], s[1], m["m"], m["a"] = s, m, m, s
		return s
	}},
	{"a field of an error", ".code", func(n float64) any { return &terse{n} }},
	{"an error with stacks", ".n", func(n float64) any {
		return elsewhere(func() error {
			callers := make([]uintptr, 200)
			return traced{debug.Stack(), callers[:runtime.Callers(0, callers)], n}
		})
	}},
	{"an atomic pointer", ".Load()", func(n float64) any {
		var p atomic.Pointer[float64]
		p.Store(&n)
		return &p
	}},
	{"a sync.Map", "[3]", func(n float64) any {
		var m sync.Map
		for i := range 50 {
			m.Store(i, i)
		}
		m.Store(3, n)
		return &m
	}},
	{"a struct with machinery", ".n", func(n float64) any {
		ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
		defer cancel()
		return &struct {
			vars.Var
			other  *vars.Var
			ctx    context.Context
			cancel func()
			events chan int
			typ    reflect.Type
			n      float64
		}{other: vars.New(fmt.Sprint(depths.Add(1))), ctx: ctx, cancel: cancel, events: make(chan int), typ: reflect.TypeOf(n), n: n}
	}},
}

func TestANumberIsComparedWhereverItIs(t *testing.T) {
	otherNaN, minusZero := math.Float64frombits(0xfffc000000000000), math.Copysign(0, -1)
	for _, h := range holders {
		t.Run(h.name, func(t *testing.T) {
			compare := func(a, b float64) *Difference { return Compare(mustTake(h.holding(a)), mustTake(h.holding(b))) }
			for _, n := range []float64{0, minusZero, 1.5, math.Inf(1), math.NaN()} {
				assert.Nil(t, compare(n, n), n)
			}
			assert.Nil(t, compare(math.NaN(), otherNaN))
			assert.Equal(t, &Difference{h.path, "1", "2"}, compare(1, 2))
			assert.Equal(t, &Difference{h.path, "NaN", "2"}, compare(math.NaN(), 2))
			assert.Equal(t, &Difference{h.path, "0", "-0"}, compare(0, minusZero))
		})
	}
}

func TestOtherDifferences(t *testing.T) {
	for _, c := range []struct {
		a, b any
		want Difference
	}{
		{1, int8(1), Difference{"", "a value of type int", "a value of type int8"}},
		{nil, io.EOF, Difference{"", "nil", `a value of type *errors.errorString "EOF"`}},
		{(*terse)(nil), &terse{}, Difference{"", "nil", "a *snapshot.terse"}},
		{errors.New("a\nb"), errors.New("a\nc"), Difference{"", `a value of type *errors.errorString "a\nb"`, `a value of type *errors.errorString "a\nc"`}},
		{[]int(nil), []int{}, Difference{"", "nil", "a []int of length 0"}},
		{[]string{"a"}, []string{"a", "b"}, Difference{"", "a []string of length 1", "a []string of length 2"}},
		{map[int]int{1: 0}, map[int]int{2: 0}, Difference{"[1]", "an entry", "no entry"}},
		{map[*int]int{new(1): 0}, map[*int]int{new(2): 0}, Difference{"[a *int].(key)", "1", "2"}},
		{tensor.New[int8](2, 3), tensor.New[int8](3, 2), Difference{"", "int8 [2 3]", "int8 [3 2]"}},
		{tensor.New[int8](0), tensor.New[uint8](0), Difference{"", "int8 [0]", "uint8 [0]"}},
		{[]*tensor.Tensor{nil}, []*tensor.Tensor{{}}, Difference{"[0]", "nil", "a *tensor.Tensor"}},
		{complex(math.NaN(), 1), complex(math.NaN(), 2), Difference{"", "(NaN+1i)", "(NaN+2i)"}},
		{int64(1 << 60), int64(1<<60 + 1), Difference{"", "1152921504606846976", "1152921504606846977"}},
		{big.NewInt(1), big.NewInt(-1), Difference{".neg", "false", "true"}},
		{time.Unix(0, 0).UTC(), time.Unix(0, 1).UTC(), Difference{"", "1970-01-01T00:00:00Z", "1970-01-01T00:00:00.000000001Z"}},
		{(func())(nil), func() {}, Difference{"", "nil", "a func()"}},
	} {
		assert.Equal(t, &c.want, Compare(mustTake(c.a), mustTake(c.b)))
		assert.Nil(t, Compare(mustTake(c.b), mustTake(c.b)), c.want)
	}
}

func TestEveryDTypeIsCompared(t *testing.T) {
	for dtype := tensor.F16; dtype.Size() > 0; dtype++ {
		x := tensor.Zeros(dtype, 3)
		before := mustTake(x)
		x.Buffer().Slice(2, 3).Bytes()[0] = 1
		d := Compare(before, mustTake(x))
		require.NotNil(t, d, dtype)
		assert.Equal(t, "[2]", d.Path, dtype)
	}
}

func TestKeysThatAreNaNsArePairedByTheirValues(t *testing.T) {
	of := func(values ...*ring) *Value {
		m := map[float64]*ring{}
		for _, value := range values {
			m[math.NaN()] = value
		}
		return mustTake(m)
	}
	one, two, otherOne, otherTwo := &ring{n: 1}, &ring{n: 2}, &ring{n: 1}, &ring{n: 2}
	for range 20 { // The order of a map varies.
		assert.Nil(t, Compare(of(one, two, two), of(otherTwo, otherOne, otherTwo)))
		assert.NotNil(t, Compare(of(one, one, two), of(otherOne, otherTwo, otherTwo)))
	}
}

func TestThePanicCountsAndItsStackDoesNot(t *testing.T) {
	of := func(value, after string) *Value {
		err := elsewhere(func() error { return panics.Try(func() { panic(value) }).AsError() })
		return mustTake(errors.Join(fmt.Errorf("wrapped: %w", err), errors.New(after)))
	}
	for range 4 {
		assert.Nil(t, Compare(of("a", "b"), of("a", "b")))
	}
	assert.NotNil(t, Compare(of("a", "b"), of("x", "b")))
	assert.NotNil(t, Compare(of("a", "b"), of("a", "x")))
}

func TestWhatTwoRunsShare(t *testing.T) {
	type allocator struct{ calls int }
	result := &struct {
		from *allocator
		data []int
	}{&allocator{}, []int{1}}
	before := mustTake(result)
	result.from.calls++
	assert.Equal(t, &Difference{".from.calls", "0", "1"}, Compare(before, mustTake(result)))
	assert.Equal(t, []string{"snapshot.allocator.calls"}, LeaveOutCarriedState(before, mustTake(result)))
	assert.Nil(t, Compare(before, mustTake(result)))
	result.data[0] = 2
	assert.Equal(t, &Difference{".data[0]", "1", "2"}, Compare(before, mustTake(result)))
}

func TestCarriedStateIsLeftOutWhereverASharedStructHasIt(t *testing.T) {
	type cache struct {
		self      *cache
		hits, all []int
		used      *time.Time
		n         int
	}
	c := &cache{hits: []int{0}, used: new(time.Unix(0, 0))}
	c.self, c.all = c, c.hits
	take := func() *Value {
		c.hits[0]++
		*c.used = c.used.Add(time.Second)
		return mustTake([]*cache{c})
	}
	first := take()
	assert.Equal(t, []string{"*time.Time", "snapshot.cache.all", "snapshot.cache.hits"}, LeaveOutCarriedState(first, take()))
	assert.Nil(t, Compare(first, take()))
	c.n++
	assert.Equal(t, &Difference{"[0].n", "0", "1"}, Compare(first, take()))
}

func TestPlainValuesDifferAsForDeepEqual(t *testing.T) {
	number := rapid.IntRange(0, 1)
	values := rapid.MapOfN(number, rapid.SliceOfN(rapid.Ptr(rapid.SliceOfN(number, 0, 1), true), 0, 1), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		a, b := values.Draw(t, "a"), values.Draw(t, "b")
		require.Equal(t, reflect.DeepEqual(a, b), Compare(mustTake(a), mustTake(b)) == nil)
	})
}
