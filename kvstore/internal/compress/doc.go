// Package compress turns float32 into codes of one or two bits, and back.
//
// The codes are MXNet's: the first element in the highest bits, padded to four bytes.
package compress
