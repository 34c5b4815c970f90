package snapshot

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Difference is the first place at which two values differ.
type Difference struct {
	// Path leads there from the root, as in `.Layers[2]["bias"][0]`.
	Path string
	// A and B are what the two have there.
	A, B string
}

// Compare returns nil if two values are the same.
func Compare(a, b *Value) *Difference {
	c := comparison{assumed: map[pair]bool{}}
	m := c.values(a, b)
	if m == nil {
		return nil
	}
	slices.Reverse(m.steps)
	return &Difference{Path: strings.Join(m.steps, ""), A: m.a, B: m.b}
}

// LeaveOutCarriedState takes the results of two runs that should be the same. If both point to one struct, a field of it that
// differs carries state from run to run, as an allocator's count does. Compare ignores such a field from now on, whenever
// first is its first argument. The names of the fields are returned.
func LeaveOutCarriedState(first, again *Value) []string {
	c := comparison{assumed: map[pair]bool{}, leftOut: map[string]bool{}}
	c.values(first, again)
	return slices.Sorted(maps.Keys(c.leftOut))
}

// leaveOutChangedParts marks the parts of a that differ from those of b.
func (c *comparison) leaveOutChangedParts(a, b *Value) {
	if len(a.parts) != len(b.parts) {
		return
	}
	for i := range a.parts {
		p := &a.parts[i]
		if !p.leftOut && !c.attempt(func() *mismatch { return c.values(p.value, b.parts[i].value) }) {
			p.leftOut = true
			c.leftOut[strings.TrimPrefix(a.text, "a ")+p.step] = true
		}
	}
}

// mismatch is a Difference on its way up to the root, so its steps are in reverse order.
type mismatch struct {
	steps []string
	a, b  string
}

func (m *mismatch) under(step string) *mismatch {
	m.steps = append(m.steps, step)
	return m
}

type pair struct{ a, b *Value }

// comparison takes a pair for equal from the moment that it begins to compare it, which makes a cycle end.
type comparison struct {
	assumed map[pair]bool
	// history has the keys of assumed in order, so that those of an attempt that fails can be taken back.
	history []pair
	// leftOut is nil except in LeaveOutCarriedState, for which it collects the names.
	leftOut map[string]bool
}

func (c *comparison) values(a, b *Value) *mismatch {
	switch {
	case a.text != b.text:
		return &mismatch{a: a.text, b: b.text}
	case len(a.parts) != len(b.parts) || a.numbers.IsValid() != b.numbers.IsValid():
		return &mismatch{a: a.text, b: "another type of the same name"}
	case len(a.parts) == 0 && a.entries == nil && !a.numbers.IsValid(), c.assumed[pair{a, b}]:
		return nil
	}
	c.assumed[pair{a, b}] = true
	c.history = append(c.history, pair{a, b})
	if a.numbers.IsValid() {
		return compareNumbers(a, b)
	}
	if c.leftOut != nil && a.identity != nil && a.identity == b.identity {
		c.leaveOutChangedParts(a.parts[0].value, b.parts[0].value)
		c.leaveOutChangedParts(a, b) // A struct that has no fields in a snapshot, such as a time, goes as a whole.
		return nil
	}
	for i, p := range a.parts {
		if p.leftOut {
			continue
		}
		if m := c.values(p.value, b.parts[i].value); m != nil {
			return m.under(p.step)
		}
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a.entries)), maps.Keys(b.entries))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if m := c.entries(a.entries[key], b.entries[key]); m != nil {
			return m.under("[" + key + "]")
		}
	}
	return nil
}

// entries pairs off the entries of two maps whose keys have one text.
func (c *comparison) entries(a, b []entry) *mismatch {
	if len(a) != len(b) {
		return &mismatch{a: countEntries(len(a)), b: countEntries(len(b))}
	}
	if len(a) == 1 {
		return c.entry(a[0], b[0])
	}
	unpaired := slices.Clone(b)
	for _, wanted := range a {
		i := slices.IndexFunc(unpaired, func(candidate entry) bool {
			return c.attempt(func() *mismatch { return c.entry(wanted, candidate) })
		})
		if i < 0 {
			// An entry with the same key shows the difference best.
			i = slices.IndexFunc(unpaired, func(candidate entry) bool { return Compare(wanted.key, candidate.key) == nil })
			return c.entry(wanted, unpaired[max(i, 0)])
		}
		unpaired = slices.Delete(unpaired, i, i+1)
	}
	return nil
}

func (c *comparison) entry(a, b entry) *mismatch {
	if m := c.values(a.key, b.key); m != nil {
		return m.under(".(key)")
	}
	return c.values(a.value, b.value)
}

// attempt tells whether compare finds no mismatch, and leaves no assumption behind if it finds one.
func (c *comparison) attempt(compare func() *mismatch) bool {
	before := len(c.history)
	if compare() == nil {
		return true
	}
	for _, p := range c.history[before:] {
		delete(c.assumed, p)
	}
	c.history = c.history[:before]
	return false
}

func countEntries(n int) string {
	switch n {
	case 0:
		return "no entry"
	case 1:
		return "an entry"
	}
	return fmt.Sprint(n, " entries")
}

func compareNumbers(a, b *Value) *mismatch {
	bytesA, bytesB := bytesOf(a.numbers), bytesOf(b.numbers)
	if bytes.Equal(bytesA, bytesB) {
		return nil
	}
	size := int(a.numbers.Type().Elem().Size())
	for i := range a.numbers.Len() {
		if len(bytesA) == len(bytesB) && bytes.Equal(bytesA[i*size:][:size], bytesB[i*size:][:size]) {
			continue
		}
		// Two NaNs may have different bits.
		if textA, textB := scalarText(a.numbers.Index(i)), scalarText(b.numbers.Index(i)); textA != textB {
			m := &mismatch{a: textA, b: textB}
			for _, length := range slices.Backward(a.shape) {
				m.under(fmt.Sprintf("[%d]", i%length))
				i /= length
			}
			return m
		}
	}
	return nil
}
