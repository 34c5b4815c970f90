package main

import "syscall"

// Windows has no such signals, so there the soak builds, and fails when it first sends one.
const stopSignal, continueSignal = syscall.Signal(-1), syscall.Signal(-2)
