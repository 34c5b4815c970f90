package ctxkey

import (
	"context"
	"unsafe"
)

// Same compares the words of two interfaces. Unlike ==, it cannot panic on a type that is not comparable.
func Same(a, b context.Context) bool {
	type words struct{ typ, data unsafe.Pointer }
	x, y := (*words)(unsafe.Pointer(&a)), (*words)(unsafe.Pointer(&b))
	return x.data == y.data && x.typ == y.typ
}

// Memo remembers the context that was derived last. A loop that derives a new one for each op pays for that twice, since
// a worker also has to make a new context for each op whose own it has not just seen. The zero value is empty.
type Memo struct{ from, derived context.Context }

// Derive returns derive(ctx), which must always mean the same. It is not safe for concurrent use.
func (m *Memo) Derive(ctx context.Context, derive func(context.Context) context.Context) context.Context {
	if !Same(ctx, m.from) {
		m.from, m.derived = ctx, derive(ctx)
	}
	return m.derived
}
