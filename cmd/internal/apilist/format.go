package main

import (
	"fmt"
	"go/types"
	"iter"
	"strings"
)

// format writes t without the names of parameters, which types.TypeString would keep. It also adds to the listing each
// type in t that users cannot import, since they can still use the fields and methods of a value that they are given.
func (p printer) format(t types.Type) string {
	switch t := t.(type) {
	case *types.Alias:
		if !importable(t.Obj()) {
			return p.format(t.Rhs())
		}
		return p.typeName(t.Obj(), t.TypeArgs())
	case *types.Named:
		if !importable(t.Obj()) {
			p.add(t.Obj())
		}
		return p.typeName(t.Obj(), t.TypeArgs())
	case *types.Pointer:
		return "*" + p.format(t.Elem())
	case *types.Slice:
		return "[]" + p.format(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), p.format(t.Elem()))
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", p.format(t.Key()), p.format(t.Elem()))
	case *types.Chan:
		return chanKeywords[t.Dir()] + " " + p.format(t.Elem())
	case *types.Signature:
		return "func" + p.signature(t)
	case *types.Struct:
		var fields []string
		for field := range t.Fields() {
			fields = append(fields, p.field(field))
		}
		return "struct" + brace(fields, "; ")
	case *types.Interface:
		elements := p.typeTerms(t)
		if t.IsImplicit() && len(elements) == 1 { // This is a constraint that was written bare, as in [T ~int].
			return elements[0]
		}
		for method := range t.Methods() {
			elements = append(elements, method.Name()+p.signature(method.Signature()))
		}
		if len(elements) == 0 {
			return "any"
		}
		return "interface" + brace(elements, "; ")
	case *types.Union:
		var terms []string
		for term := range t.Terms() {
			text := p.format(term.Type())
			if term.Tilde() {
				text = "~" + text
			}
			terms = append(terms, text)
		}
		return strings.Join(terms, " | ")
	default: // Only basic types and type parameters remain.
		return t.String()
	}
}

var chanKeywords = map[types.ChanDir]string{types.SendRecv: "chan", types.SendOnly: "chan<-", types.RecvOnly: "<-chan"}

// importable reports whether a user's program can write the name of the type.
func importable(name *types.TypeName) bool {
	return name.Pkg() == nil || name.Exported() && !isInternal(name.Pkg().Path())
}

func (p printer) typeName(name *types.TypeName, args *types.TypeList) string {
	text := name.Name() + bracket(formatAll(p, args.Types()))
	if name.Pkg() == nil || name.Pkg() == p.pkg {
		return text
	}
	return name.Pkg().Name() + "." + text
}

func (p printer) field(field *types.Var) string {
	if field.Embedded() {
		return "embedded " + p.format(field.Type())
	}
	return field.Name() + " " + p.format(field.Type())
}

// signature writes what follows the name of a function.
func (p printer) signature(signature *types.Signature) string {
	params := p.tuple(signature.Params())
	if signature.Variadic() {
		last := len(params) - 1
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	text := p.typeParams(signature.TypeParams()) + "(" + strings.Join(params, ", ") + ")"
	switch results := p.tuple(signature.Results()); len(results) {
	case 0:
		return text
	case 1:
		return text + " " + results[0]
	default:
		return text + " (" + strings.Join(results, ", ") + ")"
	}
}

func (p printer) tuple(tuple *types.Tuple) []string {
	var texts []string
	for variable := range tuple.Variables() {
		texts = append(texts, p.format(variable.Type()))
	}
	return texts
}

func (p printer) typeParams(params *types.TypeParamList) string {
	var texts []string
	for param := range params.TypeParams() {
		texts = append(texts, param.Obj().Name()+" "+p.format(param.Constraint()))
	}
	return bracket(texts)
}

// typeTerms writes the elements of an interface that restrict it by more than methods, such as unions and comparable.
func (p printer) typeTerms(iface *types.Interface) []string {
	var texts []string
	for embedded := range iface.EmbeddedTypes() {
		if inner, ok := embedded.Underlying().(*types.Interface); !ok || !inner.IsMethodSet() {
			texts = append(texts, p.format(embedded))
		}
	}
	return texts
}

func formatAll[T types.Type](p printer, all iter.Seq[T]) []string {
	var texts []string
	for t := range all {
		texts = append(texts, p.format(t))
	}
	return texts
}

func bracket(texts []string) string {
	if len(texts) == 0 {
		return ""
	}
	return "[" + strings.Join(texts, ", ") + "]"
}

func brace(texts []string, separator string) string {
	if len(texts) == 0 {
		return "{}"
	}
	return "{ " + strings.Join(texts, separator) + " }"
}
