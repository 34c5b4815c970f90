//go:build unix

package main

import "syscall"

const stopSignal, continueSignal = syscall.SIGSTOP, syscall.SIGCONT
