package agree

import (
	"hash/maphash"
	"slices"
	"strings"
)

// nameState is all that a rank knows of one name.
//
// Its uses are in order, and those that have been passed up come first. Each source has given parts to a prefix of them.
type nameState[T any] struct {
	text string
	slot int // or noSlot

	uses     []use[T] // undecided
	passed   int
	firstUse [1]use[T] // the usual memory of uses

	unoffered callList[T] // made, and waiting for their turn or for that of an earlier one
	missed    callList[T] // not yet made, for uses that have given up on this rank
	spare     callList[T] // ended, and kept for their memory
}

const noSlot = -1

// nameTable holds the names that are in use, and gives a slot to each that has been used twice.
//
// A name with a slot stays between its uses, with its spare calls, so a training loop allocates nothing for it. Any other
// name is dropped once it is idle, so a program that puts a counter in its names does not grow.
type nameTable[T any] struct {
	byText   map[string]*nameState[T]
	slots    []*nameState[T]
	maxSlots int
	// expected is the slot after that of the last name found. Loops repeat their order, so it mostly saves a lookup.
	expected int

	recurs   func(name string) bool // nil, or Config.Recurs
	usedOnce map[uint32]struct{}    // hashes
	seed     maphash.Seed
}

// These bound the names that a rank keeps, and those that each end of a link does. When all slots are taken they are all
// given up, since the program may have gone on to other names.
const (
	usualKeptNames = 1 << 16
	manyKeptNames  = 1 << 24 // with Config.Recurs
)

func newNameTable[T any]() nameTable[T] {
	return nameTable[T]{
		byText: map[string]*nameState[T]{}, maxSlots: usualKeptNames, usedOnce: map[uint32]struct{}{}, seed: maphash.MakeSeed(),
	}
}

// find returns nil for a name that the table does not hold.
func (t *nameTable[T]) find(text string) *nameState[T] {
	if t.expected < len(t.slots) && t.slots[t.expected].text == text {
		t.expected++
		return t.slots[t.expected-1]
	}
	name := t.byText[text]
	if name != nil && name.slot != noSlot {
		t.expected = name.slot + 1
	}
	return name
}

func (t *nameTable[T]) findOrAdd(text string) *nameState[T] {
	name := t.find(text)
	if name == nil {
		name = &nameState[T]{text: text, slot: noSlot}
		t.byText[text] = name
	}
	return name
}

// noteUse is told of each new use of a name that has no slot.
func (t *nameTable[T]) noteUse(name *nameState[T]) {
	if !t.willBeUsedAgain(name.text) {
		return
	}
	if len(t.slots) == t.maxSlots {
		t.giveUpSlots()
	}
	name.slot = len(t.slots)
	t.slots = append(t.slots, name)
}

// willBeUsedAgain takes a name for one that will, if this is its second use.
func (t *nameTable[T]) willBeUsedAgain(text string) bool {
	if t.recurs != nil {
		return t.recurs(text)
	}
	hash := uint32(maphash.String(t.seed, text))
	if _, again := t.usedOnce[hash]; again {
		return true
	}
	if len(t.usedOnce) == t.maxSlots {
		clear(t.usedOnce)
	}
	t.usedOnce[hash] = struct{}{}
	return false
}

func (t *nameTable[T]) giveUpSlots() {
	for _, name := range t.slots {
		name.slot, name.spare = noSlot, callList[T]{}
		t.dropIfIdle(name)
	}
	t.slots = nil
}

func (t *nameTable[T]) dropIfIdle(name *nameState[T]) {
	if name.slot == noSlot && len(name.uses)+name.unoffered.len+name.missed.len == 0 {
		delete(t.byText, name.text)
	}
}

// open returns the names that have undecided uses or calls, sorted, so that a run can be repeated.
func (t *nameTable[T]) open() (names []*nameState[T]) {
	for _, name := range t.byText {
		if len(name.uses)+name.unoffered.len > 0 {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b *nameState[T]) int { return strings.Compare(a.text, b.text) })
	return names
}
