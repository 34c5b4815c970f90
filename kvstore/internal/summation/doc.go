// Package summation adds the pushes of one round to one share, in their order.
//
// It goes through the sum in slices, and asks for only the part of each push that the next slice needs. So beside the
// sum it takes a few MiB, however many and however large the pushes are. It does no communication itself.
package summation
