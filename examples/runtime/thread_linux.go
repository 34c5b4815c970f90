package main

import "syscall"

func threadID() int { return syscall.Gettid() }
