package agree

import (
	"cmp"
	"math"

	"github.com/varflow/varflow/internal/comm/wire"
)

// A frame is a sequence of items, each of which starts with the number of its form.
//
// Both ends of a link keep a table of the names and terms that repeat. A training loop repeats its uses in nearly the
// same order, so most travel as one run of entries, and cost a small part of a byte. The fields that change from step to
// step, but seldom from one use to the next, are sent only when they do.
const (
	formPart     = iota // a name and terms
	formKeptPart        // the same and an index, at which both ends keep them in their tables
	formTroubled        // a name, terms and trouble
	formRun             // an index and a count: the parts in that many entries
	formLast            // the Last of the parts from here on
	formStep            // the step of the parts from here on

	formClosingNotice
	formEndOfBatch
	formDemand
	formStallNotice
	formIntroduction
	formPulse
	formStallNews
	formPiece

	forms
)

// keptBytes bounds an entry of a table.
const keptBytes = 512

type tableEntry struct {
	name string
	Terms
}

// dictionary is the state that the two ends of a link keep in step.
type dictionary struct {
	table []tableEntry
	last  int
	step  Claim[int]
}

// keep takes an index that may be one past the last.
func (d *dictionary) keep(index int, entry tableEntry) {
	if index == len(d.table) {
		d.table = append(d.table, tableEntry{})
	}
	d.table[index] = entry
}

// encoder is the sending end of a link. The zero value is ready to use.
type encoder struct {
	dictionary
	indices    map[string]int // by name, so that one whose terms keep changing takes only one entry
	next       int            // the entry for the next new name, which goes round once the table is full
	maxEntries int            // 0 means usualKeptNames
	frame      []byte
	// The run that has yet to be written ends before the entry runEnd.
	runEnd, runLength int
}

func (e *encoder) empty() bool { return len(e.frame) == 0 && e.runLength == 0 }

// take returns the frame of the messages so far, and starts another in the memory of spare.
func (e *encoder) take(spare []byte) []byte {
	frame := e.flushed()
	e.frame = spare[:0]
	return frame
}

// flushed returns the frame with the run at its end, for an item to be appended.
func (e *encoder) flushed() []byte {
	if e.runLength > 0 {
		e.frame = appendInts(e.frame, formRun, e.runEnd-e.runLength, e.runLength)
		e.runLength = 0
	}
	return e.frame
}

func (e *encoder) add(m *message, repeats bool) {
	if m.signal != nil {
		e.frame = m.signal.appendTo(e.flushed())
		return
	}
	p := &m.part
	if p.Last != e.last {
		e.last = p.Last
		e.frame = appendInts(e.flushed(), formLast, p.Last)
	}
	if p.step != e.step {
		e.step = p.step
		e.frame = appendStep(appendInts(e.flushed(), formStep), p.step)
	}
	switch {
	case p.trouble != nil:
		e.frame = appendTrouble(appendEntry(e.flushed(), formTroubled, m.name, &p.Terms), p.trouble)
	case !repeats || len(m.name)+len(p.Signature.Value) > keptBytes:
		e.frame = appendEntry(e.flushed(), formPart, m.name, &p.Terms)
	case e.runEnd < len(e.table) && e.table[e.runEnd].name == m.name && e.table[e.runEnd].Terms == p.Terms:
		e.runEnd++
		e.runLength++
	default:
		e.addOutOfOrder(tableEntry{m.name, p.Terms})
	}
}

// addPiece is add for a piece, which would cost an allocation as a signal.
func (e *encoder) addPiece(p piece) { e.frame = p.appendTo(e.flushed()) }

// addOutOfOrder starts a run with a part that is in the table, and otherwise puts it there.
func (e *encoder) addOutOfOrder(entry tableEntry) {
	e.flushed()
	index, kept := e.indices[entry.name]
	if kept && e.table[index] == entry {
		e.runEnd, e.runLength = index+1, 1
		return
	}
	if !kept {
		index = e.takeIndex(entry.name)
	}
	e.keep(index, entry)
	e.frame = appendInts(appendEntry(e.frame, formKeptPart, entry.name, &entry.Terms), index)
}

func (e *encoder) takeIndex(name string) int {
	index := e.next
	e.next = (index + 1) % cmp.Or(e.maxEntries, usualKeptNames)
	if e.indices == nil {
		e.indices = map[string]int{}
	}
	if index < len(e.table) {
		delete(e.indices, e.table[index].name)
	}
	e.indices[name] = index
	return index
}

// decoder is the receiving end of a link. The zero value is ready to use.
type decoder struct {
	dictionary
	current message
}

// decode gives each message of a frame to handle, which must not keep it, and stops at the first error.
func (d *decoder) decode(frame []byte, handle func(*message) error) error {
	r := wire.NewReader(frame)
	for r.More() {
		if err := d.decodeItem(r, handle); err != nil {
			return err
		}
	}
	return r.Close()
}

func (d *decoder) decodeItem(r *wire.Reader, handle func(*message) error) error {
	switch form := r.Int(0, forms-1); form {
	case formLast:
		d.last = readRank(r)
		return nil
	case formStep:
		d.step = readStep(r)
		return nil
	case formRun:
		return d.decodeRun(r, handle)
	case formPart:
		d.setPart(new(readEntry(r)))
	case formKeptPart:
		entry := readEntry(r)
		d.setPart(&entry)
		d.keep(r.Int(0, min(len(d.table), manyKeptNames-1)), entry)
	case formTroubled:
		d.setPart(new(readEntry(r)))
		d.current.part.trouble = readTrouble(r)
	default:
		d.current = message{signal: readSignal(r, form)}
	}
	if r.Failed() {
		return nil
	}
	return handle(&d.current)
}

func (d *decoder) decodeRun(r *wire.Reader, handle func(*message) error) error {
	first := r.Int(0, math.MaxInt)
	count := r.Int(1, len(d.table)-first)
	if r.Failed() {
		return nil
	}
	for i := range count {
		d.setPart(&d.table[first+i])
		if err := handle(&d.current); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) setPart(entry *tableEntry) {
	d.current = message{name: entry.name, part: Part{Terms: entry.Terms, Last: d.last, step: d.step}}
}
