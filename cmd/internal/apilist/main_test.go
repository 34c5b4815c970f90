package main

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// writeModule makes a module of the given files, and returns its root.
func writeModule(t *testing.T, sources map[string]string) string {
	files := fstest.MapFS{"go.mod": {Data: []byte("module example.com/m\n\ngo 1.26\n")}}
	for name, source := range sources {
		files[name] = &fstest.MapFile{Data: []byte(source)}
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, files))
	return dir
}

func TestTheListingHasEveryNameThatAUserCanReach(t *testing.T) {
	lines, err := listModule(writeModule(t, map[string]string{
		"tool/main.go":      "package main\nfunc Exported() {}\nfunc main() {}",
		"tests/a_test.go":   "package tests",
		"driver/driver.go":  "package driver",
		"driver/windows.go": "//go:build windows\n\npackage driver\nconst OnlyThere = 1",
		"internal/impl/impl.go": `package impl
			type Node struct{ Next *Node; secret int }
			func (*Node) Visit() Leaf { return 0 }
			type Leaf int
			type Base struct{ ID, Hidden int; *Base }
			func (Base) Name() string { return "" }
			type Unused struct{ Field int }`,
		"lib/lib.go": `package lib
			import ("io"; "example.com/m/internal/impl")
			const Typed Mode = 1 << 3
			const Untyped, private = "text", 0
			var Hooks map[string][2]func(done <-chan struct{}, rest ...any) (n int, err error)
			type Mode uint8
			type Alias = impl.Node
			type Defined impl.Node
			type Writer = io.Writer
			type Set[K comparable] = map[K]bool
			type base = impl.Base
			type Outer struct{ base; Hidden string }
			type Stream interface{ io.Closer; Len() int }
			type Sealed interface{ Open(); seal() }
			type Number interface{ ~int | float32 }
			type Box[T Number] struct{ Value T }
			func (b *Box[T]) Put(value T) {}
			func (b Box[T]) private() {}
			type result struct{ OK bool }
			func Run[S ~[]E, E any](items S, box Box[int], key interface{ Key() E }) result { return result{} }`,
	}))
	require.NoError(t, err)
	assert.Equal(t, `pkg driver, package driver
pkg lib, const Typed Mode = 8
pkg lib, const Untyped untyped string = "text"
pkg lib, func Run[S ~[]E, E any](S, Box[int], interface{ Key() E }) result
pkg lib, method (*Box[T]) Put(T)
pkg lib, method (Outer) Name() string
pkg lib, package lib
pkg lib, type Alias = impl.Node
pkg lib, type Box[T Number] struct
pkg lib, type Box[T Number] struct, Value T
pkg lib, type Defined struct
pkg lib, type Defined struct, Next *impl.Node
pkg lib, type Mode uint8
pkg lib, type Number interface { ~int | float32 }
pkg lib, type Outer struct
pkg lib, type Outer struct, Hidden string
pkg lib, type Outer struct, ID int
pkg lib, type Outer struct, embedded *impl.Base
pkg lib, type Sealed interface { unexported methods }
pkg lib, type Sealed interface, Open()
pkg lib, type Set[K comparable] = map[K]bool
pkg lib, type Stream interface { Close, Len }
pkg lib, type Stream interface, Close() error
pkg lib, type Stream interface, Len() int
pkg lib, type Writer = io.Writer
pkg lib, type result struct
pkg lib, type result struct, OK bool
pkg lib, var Hooks map[string][2]func(<-chan struct{}, ...any) (int, error)
reached internal/impl, method (*Node) Visit() Leaf
reached internal/impl, method (Base) Name() string
reached internal/impl, type Base struct
reached internal/impl, type Base struct, Hidden int
reached internal/impl, type Base struct, ID int
reached internal/impl, type Base struct, embedded *Base
reached internal/impl, type Leaf int
reached internal/impl, type Node struct
reached internal/impl, type Node struct, Next *Node
reached io, type Writer interface { Write }
reached io, type Writer interface, Write([]byte) (int, error)`, strings.Join(lines, "\n"))
}

func TestCodeThatDoesNotCompileHasNoListing(t *testing.T) {
	_, err := listModule(writeModule(t, map[string]string{"lib/lib.go": "package lib\nvar V Missing"}))
	assert.ErrorContains(t, err, "undefined: Missing")
}
