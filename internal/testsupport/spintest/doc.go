// Package spintest runs the spin model checker for the tests that check a model of a protocol.
//
// A model asserts a variable for each property, as in assert(noLoss), so that a report names the one that fails. It prints
// "reached NAME" for each milestone, a state that a search must come by if its pass is not to be vacuous.
package spintest
