// Package fanout spreads the work of one large op over the workers of its pool.
//
// The op keeps its variables throughout, so no other op sees the work half done. It pushes helpers, which are ops with
// no variables, and then takes parts from the same counter as they do. It never waits for a helper to start: if the
// other workers are busy, the op does all the parts itself, and the helpers later find none.
package fanout
