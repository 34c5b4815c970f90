package main

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// A listing collects the lines that describe a module.
type listing struct {
	module string
	public []string // These are the import paths of the module's public packages.
	lines  map[string]bool
	added  map[types.Object]bool // Types can mention each other, so each is described only once.
}

func newListing(module string, public []string) *listing {
	return &listing{module: module, public: public, lines: map[string]bool{}, added: map[types.Object]bool{}}
}

// addPackage adds the exported names of pkg. The package has a line of its own, because one that exports nothing may
// still be imported for its side effects.
func (l *listing) addPackage(pkg *types.Package) {
	printer{l, pkg}.line("package %s", pkg.Name())
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			l.add(object)
		}
	}
}

// add describes a package-level name under the package that declares it.
func (l *listing) add(object types.Object) {
	if object.Pkg() == nil || l.added[object] { // A predeclared type, such as error, has no package.
		return
	}
	l.added[object] = true
	p := printer{l, object.Pkg()}
	switch object := object.(type) {
	case *types.Const:
		p.line("const %s %s = %s", object.Name(), p.format(object.Type()), object.Val().ExactString())
	case *types.Var:
		p.line("var %s %s", object.Name(), p.format(object.Type()))
	case *types.Func:
		p.line("func %s%s", object.Name(), p.signature(object.Signature()))
	case *types.TypeName:
		switch t := object.Type().(type) {
		case *types.Alias:
			p.addAlias(t)
		case *types.Named:
			p.addNamed(t)
		}
	}
}

// A printer adds the lines of one package to a listing. It writes types as that package's source would.
type printer struct {
	*listing
	pkg *types.Package
}

func (p printer) line(format string, args ...any) {
	kind := "reached"
	if slices.Contains(p.public, p.pkg.Path()) {
		kind = "pkg"
	}
	path := strings.TrimPrefix(p.pkg.Path(), p.module+"/")
	p.lines[kind+" "+path+", "+fmt.Sprintf(format, args...)] = true
}

// addAlias describes the alias and its target, whose fields and methods are the alias's too.
func (p printer) addAlias(alias *types.Alias) {
	target := types.Unalias(alias)
	p.line("type %s%s = %s", alias.Obj().Name(), p.typeParams(alias.TypeParams()), p.format(target))
	if pointer, ok := target.(*types.Pointer); ok {
		target = types.Unalias(pointer.Elem())
	}
	if named, ok := target.(*types.Named); ok {
		p.add(named.Obj())
	}
}

func (p printer) addNamed(named *types.Named) {
	declaration := "type " + named.Obj().Name() + p.typeParams(named.TypeParams())
	switch underlying := named.Underlying().(type) {
	case *types.Interface:
		p.addInterface(declaration, underlying)
		return
	case *types.Struct:
		p.line("%s struct", declaration)
		p.addFields(declaration, named, underlying, map[*types.Struct]bool{})
	default:
		p.line("%s %s", declaration, p.format(underlying))
	}

	// The method set of the pointer holds every method, and that of the value tells which of them need no pointer.
	valueMethods := types.NewMethodSet(named)
	for selection := range types.NewMethodSet(types.NewPointer(named)).Methods() {
		method := selection.Obj().(*types.Func)
		if !method.Exported() {
			continue
		}
		receiver := named.Obj().Name() + bracket(formatAll(p, named.TypeParams().TypeParams()))
		if valueMethods.Lookup(nil, method.Name()) == nil {
			receiver = "*" + receiver
		}
		p.line("method (%s) %s%s", receiver, method.Name(), p.signature(method.Signature()))
	}
}

// addInterface also names all the methods on the type's own line, so that a new method changes that line. It is no
// plain addition, since it breaks the implementations that users have written.
func (p printer) addInterface(declaration string, iface *types.Interface) {
	var names []string
	sealed := false
	for method := range iface.Methods() {
		if !method.Exported() {
			sealed = true
			continue
		}
		names = append(names, method.Name())
		p.line("%s interface, %s%s", declaration, method.Name(), p.signature(method.Signature()))
	}
	if sealed {
		// Users cannot implement this interface, so it may gain methods.
		names = []string{"unexported methods"}
	}
	p.line("%s interface %s", declaration, brace(append(p.typeTerms(iface), names...), ", "))
}

// addFields describes those exported fields of fields, and of the structs that it embeds, that named can select.
func (p printer) addFields(declaration string, named *types.Named, fields *types.Struct, visited map[*types.Struct]bool) {
	visited[fields] = true
	for field := range fields.Fields() {
		// A promoted field may be hidden by a shallower name, or be ambiguous.
		if selected, _, _ := types.LookupFieldOrMethod(named, true, nil, field.Name()); field.Exported() && selected == field {
			p.line("%s struct, %s", declaration, p.field(field))
		}
		if !field.Embedded() {
			continue
		}
		embedded := field.Type().Underlying()
		if pointer, ok := embedded.(*types.Pointer); ok {
			embedded = pointer.Elem().Underlying()
		}
		if inner, ok := embedded.(*types.Struct); ok && !visited[inner] {
			p.addFields(declaration, named, inner, visited)
		}
	}
}
