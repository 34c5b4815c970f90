// Package signals keeps a program's signals from the C libraries that it loads.
//
// Those take signals for themselves. UCX and PSM install handlers when they load, MPICH takes SIGUSR1 when it starts, and
// LLVM, which is in many OpenCL implementations, takes fifteen. Some put back what they found when they finalize. A program
// then misses its signals, and a fault in Go code is a crash in place of a panic. Such a handler also runs on the small
// stack of whichever goroutine it interrupts. The libraries work without these handlers, so all of them are removed.
package signals
