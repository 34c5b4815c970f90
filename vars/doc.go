// Package vars defines variables, the tokens by which the engine orders ops, and the four ways to access one.
//
// Reads of a variable share it and writes own it, in push order. A variable holds no data: it stands for whatever
// memory its users agree that it guards. It does hold the error of an op that failed to write it.
package vars
