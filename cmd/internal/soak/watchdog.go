package main

import (
	"fmt"
	"runtime/debug"
	"time"
)

// watchdog ends the process with the stacks of all its goroutines if one stage of its work takes too long.
type watchdog struct {
	patience time.Duration
	timer    *time.Timer
}

func (w *watchdog) begin(stage string) {
	w.stop()
	w.timer = time.AfterFunc(w.patience, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("%s: hung for %v", stage, w.patience))
	})
}

func (w *watchdog) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}
