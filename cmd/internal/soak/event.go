package main

import (
	"bufio"
	"encoding/json"
	"io"
	"log"
	"sync"
)

// event is what a process tells its supervisor, as a line of JSON on its standard output.
type event struct {
	Text    string            `json:",omitempty"` // is for the user
	Counts  map[string]uint64 `json:",omitempty"` // are what has been covered since the last such event
	Started bool              `json:",omitempty"` // says that all ranks have met
	Saving  bool              `json:",omitempty"` // says that a save is about to begin
	Saved   *savedEvent       `json:",omitempty"`
	Ended   *stepEvent        `json:",omitempty"`
}

// savedEvent says that a save has reported success.
type savedEvent struct {
	Dir       string
	Iteration int
}

// stepEvent says that a step of an elastic job has been applied or skipped.
type stepEvent struct {
	Step int
	View view
}

// view describes a view of an elastic job. Its ID is a random number that its rank 0 has drawn.
type view struct {
	ID              uint64
	FirstStep, Size int
}

// reporter is a process's line to whoever watches it. It is safe for concurrent use.
type reporter struct {
	coverage
	sendMu sync.Mutex
	send   func(event)
}

func reportTo(out io.Writer) *reporter {
	encoder := json.NewEncoder(out)
	return &reporter{send: func(e event) {
		if err := encoder.Encode(e); err != nil {
			log.Fatal("the supervisor does not listen: ", err)
		}
	}}
}

func (r *reporter) report(e event) {
	r.sendMu.Lock()
	defer r.sendMu.Unlock()
	r.send(e)
}

// flush reports the counts so far, which a kill would otherwise lose.
func (r *reporter) flush() { r.report(event{Counts: r.take()}) }

// order is what a supervisor tells a process of an elastic job, as a line on its standard input.
type order string

const (
	orderToLeave      order = "leave"
	orderToLoseDevice order = "lose your device"
)

// readOrders ends the process at the end of its input, so that no process outlives its supervisor.
func readOrders(in io.Reader) <-chan order {
	orders := make(chan order, 1)
	go func() {
		for lines := bufio.NewScanner(in); lines.Scan(); {
			orders <- order(lines.Text())
		}
		log.Fatal("the supervisor has gone")
	}()
	return orders
}
