package protocol

import (
	"math"

	"github.com/varflow/varflow/internal/comm/wire"
	"github.com/varflow/varflow/kvstore/internal/layout"
)

// Coder writes fields, or reads them. So each message lists its fields once, for both directions. A Coder is for one
// goroutine at a time, and its zero value is ready for use.
type Coder struct {
	out    []byte
	in     *wire.Reader  // nil while it writes
	reused [tags]Message // by tag
}

// Append appends the bytes of a message.
func (c *Coder) Append(b []byte, m Message) []byte {
	c.out = wire.AppendInt(b, int(m.tag()))
	m.code(c)
	b, c.out = c.out, nil
	return b
}

// Parse gives each message of a frame to handle, and stops at the first error. handle must not keep a message, whose
// memory serves the next of its kind, nor its bytes, which are the frame's. It may keep an Ask.
func (c *Coder) Parse(frame []byte, handle func(Message) error) error {
	r := wire.NewReader(frame)
	c.in = r
	defer func() { c.in = nil }()
	for r.More() {
		kind := r.Int(0, len(newMessage)-1)
		if c.reused[kind] == nil {
			c.reused[kind] = newMessage[kind]()
		}
		m := c.reused[kind]
		m.code(c)
		if r.Failed() {
			break
		}
		if err := handle(m); err != nil {
			return err
		}
	}
	return r.Close()
}

func (c *Coder) ask(a *Ask) {
	if c.in == nil {
		c.out = wire.AppendInt(c.out, int((*a).askTag()))
	} else {
		*a = newAsk[c.in.Int(0, len(newAsk)-1)]()
	}
	(*a).code(c)
}

func codeInt[T ~int | ~uint8](c *Coder, n *T, low, high int) {
	if c.in == nil {
		c.out = wire.AppendInt(c.out, int(*n))
	} else {
		*n = T(c.in.Int(low, high))
	}
}

func (c *Coder) anyInt(n *int) { codeInt(c, n, math.MinInt, math.MaxInt) }

func (c *Coder) count(n *int) { codeInt(c, n, 0, math.MaxInt) }

func (c *Coder) size(n *int) { codeInt(c, n, 0, MaxBytes) }

func (c *Coder) flag(b *bool) {
	if c.in == nil {
		c.out = wire.AppendBool(c.out, *b)
	} else {
		*b = c.in.Bool()
	}
}

func (c *Coder) text(s *string) {
	if c.in == nil {
		c.out = wire.AppendBytes(c.out, *s)
	} else {
		*s = c.in.Text()
	}
}

func (c *Coder) bytes(b *[]byte) {
	if c.in == nil {
		c.out = wire.AppendBytes(c.out, *b)
	} else {
		*b = c.in.Bytes()
	}
}

func (c *Coder) float32(x *float32) {
	bits := int(math.Float32bits(*x))
	codeInt(c, &bits, 0, math.MaxUint32)
	if c.in != nil {
		*x = math.Float32frombits(uint32(bits))
	}
}

func (c *Coder) float64(x *float64) {
	bits := int(math.Float64bits(*x))
	c.anyInt(&bits)
	if c.in != nil {
		*x = math.Float64frombits(uint64(bits))
	}
}

func (c *Coder) layout(l *layout.Layout) {
	codeInt(c, &l.DType, 0, math.MaxUint8)
	if c.in == nil {
		c.out = wire.AppendInt(c.out, len(l.Shape))
	} else {
		l.Shape = make([]int, c.in.Count())
	}
	for i := range l.Shape {
		c.count(&l.Shape[i])
	}
	c.require(l.Check() == nil)
}

// require makes a message that is being read malformed, unless a condition holds.
func (c *Coder) require(holds bool) {
	if c.in != nil && !holds {
		c.in.Fail()
	}
}
