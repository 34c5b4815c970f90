package snapshot

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/varflow/varflow/ops"
)

// ErrorText returns the text of an error with no stacks, and with each list of ops' failures in it sorted.
//
// An engine lists failures in push order. Independent ops that each push an op do so in the order in which they run, so a
// correct program's failures may come in any order.
func ErrorText(err error) string {
	text := plainText(err)
	if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() {
		return text
	}
	var wrapped []error
	switch err := err.(type) { //nolint:errorlint // This is the walk through what an error wraps.
	case interface{ Unwrap() error }:
		wrapped = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		wrapped = err.Unwrap()
	}
	plain, sorted := make([]string, len(wrapped)), make([]string, len(wrapped))
	for i, inner := range wrapped {
		plain[i], sorted[i] = plainText(inner), ErrorText(inner)
	}
	if hasOpFailure(wrapped) {
		slices.Sort(sorted)
	}
	return strings.ReplaceAll(text, strings.Join(plain, "\n"), strings.Join(sorted, "\n"))
}

// plainText uses Sprint, which survives a nil pointer.
func plainText(err error) string { return WithoutStacks(fmt.Sprint(err)) }

func hasOpFailure(errs []error) bool {
	return slices.ContainsFunc(errs, func(err error) bool {
		_, ok := err.(*ops.Error) //nolint:errorlint // An error that only wraps one is not from an engine's list.
		return ok
	})
}

func sortedByText(errs []error) []error {
	sorted := slices.Clone(errs)
	slices.SortStableFunc(sorted, func(a, b error) int { return strings.Compare(ErrorText(a), ErrorText(b)) })
	return sorted
}
