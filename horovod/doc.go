// Package horovod offers collectives as ops of an engine, matched across ranks by name.
//
// Each call pushes one async op and returns. The op starts when its inputs are ready on this rank, and ends when all
// ranks have made the same call, so communication overlaps with the ops that are still computing. The k-th use of a
// name on one rank meets the k-th use on the others, and ranks may make independent calls in different orders. Small
// tensors that are ready together travel together, which does not change the result.
//
// A failure crosses ranks. If the input has failed on one rank, the output fails on all, with an error that names
// the rank and the cause, and the next use of the name works.
//
// [Session.Send] and [Session.Recv] are such ops between two ranks, and [WithStep] has the ranks check that the calls that
// meet belong to the same step.
//
// docs/horovod.md in the repository states the rules in full.
package horovod
