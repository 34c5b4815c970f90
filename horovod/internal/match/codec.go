package match

import (
	"hash/maphash"
	"math"

	"github.com/varflow/varflow/internal/wire"
)

// A frame is a sequence of items. Each starts with a number that tells its form:
//
//	0          a message follows in full
//	1          the same, and both ends keep it in the next slot of their tables
//	2          a rank follows, which is the Last of the messages from here on
//	3 + slot   a count follows: that many kept messages, from this slot on
//
// A training loop repeats its messages in nearly the same order, so most cost a small part of a byte.
const (
	formOnce = iota
	formKeep
	formLast
	formRun

	// tableSlots and keptBytes bound each end's table, at about 10 MiB for the longest names.
	tableSlots = 1 << 14
	keptBytes  = 512
	// frameMessages bounds what a short frame can expand to.
	frameMessages = 1 << 14
	// filterBits is the size of the filter through which a message must pass twice to be kept, so that names that are
	// used once leave nothing behind. It is cleared when one bit in 32 is set.
	filterBits = 1 << 20
)

// Encoder is the sending end of a link. The zero value is ready to use.
type Encoder struct {
	slots map[Message]int
	table []Message
	next  int
	last  int

	seed   maphash.Seed
	filter []uint64
	marked int
}

// Append encodes messages, as many as fit in a frame, and returns the rest.
func (e *Encoder) Append(frame []byte, messages []Message) (_ []byte, rest []Message) {
	n := min(len(messages), frameMessages)
	for i := 0; i < n; {
		m := messages[i]
		if m.Last != e.last {
			frame, e.last = wire.AppendInt(wire.AppendInt(frame, formLast), m.Last), m.Last
		}
		m.Last = 0
		slot, kept := e.slots[m]
		if !kept {
			frame = appendMessage(wire.AppendInt(frame, e.admit(&m)), &m)
			i++
			continue
		}
		run := 1
		for ; i+run < n && slot+run < len(e.table); run++ {
			if e.table[slot+run].withLast(e.last) != messages[i+run] {
				break
			}
		}
		frame = wire.AppendInt(wire.AppendInt(frame, formRun+slot), run)
		i += run
	}
	return frame, messages[n:]
}

// admit returns the form for a message that is not in the table, and keeps it if that is formKeep.
func (e *Encoder) admit(m *Message) int {
	if e.slots == nil {
		e.slots, e.seed, e.filter = map[Message]int{}, maphash.MakeSeed(), make([]uint64, filterBits/64)
	}
	if !m.keepable() {
		return formOnce
	}
	hash := maphash.Comparable(e.seed, *m)
	word, bits := &e.filter[hash%(filterBits/64)], uint64(1)<<(hash>>32%64)|1<<(hash>>40%64)|1<<(hash>>48%64)
	if *word&bits != bits {
		if e.marked += 3; e.marked > filterBits/32 {
			clear(e.filter)
			e.marked = 0
		}
		*word |= bits
		return formOnce
	}
	if e.next < len(e.table) {
		delete(e.slots, e.table[e.next])
	}
	e.slots[*m] = e.next
	e.table, e.next = keep(e.table, e.next, m)
	return formKeep
}

func (m Message) withLast(last int) Message {
	m.Last = last
	return m
}

func (m *Message) keepable() bool {
	return len(m.Name)+len(m.Call.Text) <= keptBytes && m.Other.Text == "" && m.Fault.Text == "" && !m.doomed()
}

func keep(table []Message, next int, m *Message) ([]Message, int) {
	if next == len(table) {
		table = append(table, Message{})
	}
	table[next] = *m
	return table, (next + 1) % tableSlots
}

// Decoder is the receiving end of a link. The zero value is ready to use.
type Decoder struct {
	table []Message
	next  int
	last  int
}

// Append decodes a frame.
func (d *Decoder) Append(messages []Message, frame []byte) ([]Message, error) {
	r := wire.NewReader(frame)
	for limit := len(messages) + frameMessages; r.More() && len(messages) < limit; {
		form := r.Int(0, formRun+len(d.table)-1)
		switch slot := form - formRun; {
		case slot >= 0:
			for _, m := range d.table[slot:][:r.Int(1, min(len(d.table)-slot, limit-len(messages)))] {
				messages = append(messages, m.withLast(d.last))
			}
		case form == formLast:
			d.last = r.Int(0, math.MaxInt32)
		default:
			m := readMessage(r)
			if messages = append(messages, m.withLast(d.last)); form == formKeep {
				d.table, d.next = keep(d.table, d.next, &m)
			}
		}
	}
	return messages, r.Close()
}

func (m *Message) claims() [4]*Claim { return [...]*Claim{&m.Call, &m.Other, &m.Fault, &m.Closed} }

func appendMessage(b []byte, m *Message) []byte {
	rooted := 0
	if m.Rooted {
		rooted = 1
	}
	for _, n := range [...]int{int(m.Kind), m.Index, m.Priority, m.Bytes, m.Absentees, m.Idle, rooted} {
		b = wire.AppendInt(b, n)
	}
	for _, c := range m.claims() {
		b = wire.AppendBytes(wire.AppendInt(b, c.Rank), c.Text)
	}
	return wire.AppendBytes(wire.AppendBytes(b, m.Name), m.Absent)
}

func readMessage(r *wire.Reader) (m Message) {
	m.Kind, m.Index = Kind(r.Int(1, int(kinds)-1)), r.Int(0, math.MaxInt)
	m.Priority, m.Bytes, m.Absentees = r.Int(math.MinInt, math.MaxInt), r.Int(0, math.MaxInt), r.Int(0, math.MaxInt32)
	m.Idle, m.Rooted = r.Int(0, math.MaxInt32), r.Int(0, 1) == 1
	for _, c := range m.claims() {
		c.Rank, c.Text = r.Int(0, math.MaxInt32), r.Text()
	}
	m.Name, m.Absent = r.Text(), r.Text()
	return m
}
