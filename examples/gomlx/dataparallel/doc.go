// Package dataparallel is the first home of the adapter for GoMLX.
//
// Deprecated: Use github.com/varflow/varflow/gomlx/dataparallel, which go get can fetch.
package dataparallel
