// Package snapshot copies the result of a program, and finds where two such copies differ.
//
// reflect.DeepEqual does not serve for this. It finds a NaN unequal to itself and -0 equal to 0, it looks into the
// engine's records in a tensor's variable, it cannot say where a difference is, and it sees none in a buffer that both runs
// have used.
package snapshot
