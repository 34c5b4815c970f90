package testutil

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"time"
)

// This file is a child's side of the protocol that children.go describes.

// thisChild is nil unless this process is a child. It is set before any test runs, so that a child also ends with its
// parent if it never reaches its call.
var thisChild = becomeChild()

// child is this process, as a rank that another has started.
type child struct {
	assignment
	requests chan json.RawMessage
	// output is the real standard output, whatever the test does with os.Stdout.
	output *os.File
}

func becomeChild() *child {
	encoded := os.Getenv(childVariable)
	if encoded == "" {
		return nil
	}
	c := &child{requests: make(chan json.RawMessage, 1), output: os.Stdout}
	c.must(json.Unmarshal([]byte(encoded), &c.assignment))
	c.must(os.Unsetenv(childVariable)) // A process that the test or the plugin starts is no rank.

	// The test gets the empty input that go test would give it.
	input := json.NewDecoder(os.Stdin)
	empty, err := os.Open(os.DevNull)
	c.must(err)
	os.Stdin = empty
	go c.readRequests(input)
	return c
}

// readRequests ends the process when the parent closes its input, or dies.
func (c *child) readRequests(input *json.Decoder) {
	for {
		var request json.RawMessage
		if input.Decode(&request) != nil {
			os.Exit(0)
		}
		c.requests <- request
	}
}

// must ends the process if err is not nil. The parent then shows what it has printed.
func (c *child) must(err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "testutil: this process was started as a rank of a test (%s was set), and has failed: %v\n",
			childVariable, err)
		os.Exit(1)
	}
}

// serve takes the process over, and answers the parent's requests. It does not return.
func serve[Request, Reply any](c *child, answer func(Request) Reply) {
	crashFile, err := os.Create(c.CrashFile)
	c.must(err)
	c.must(debug.SetCrashOutput(crashFile, debug.CrashOptions{}))
	c.must(crashFile.Close())

	// The plugin sees the place that a launcher would give it. The code before the call has not, so it has run as in the parent.
	c.must(os.Setenv("VARFLOW_RANK", strconv.Itoa(c.Rank)))
	c.must(os.Setenv("VARFLOW_SIZE", strconv.Itoa(c.Size)))

	c.reply(struct{}{})
	for {
		var request Request
		c.must(json.Unmarshal(<-c.requests, &request))
		c.reply(answer(request))
	}
}

func (c *child) reply(reply any) {
	encoded, err := json.Marshal(reply)
	c.must(err)
	c.send(childMessage{Reply: encoded})
}

func (c *child) send(message childMessage) {
	encoded, err := json.Marshal(message)
	c.must(err)
	_, err = fmt.Fprintf(c.output, "%s%s\n", messageMark, encoded)
	c.must(err)
}

// kill ends the process as a crash of its machine would, with no chance to tell its peers.
func (c *child) kill() {
	c.send(childMessage{Killing: true})
	self, err := os.FindProcess(os.Getpid())
	c.must(err)
	c.must(self.Kill())
}

// awaitGoroutines gives the plugin's last goroutines the time to end, or to panic. One that panics runs its deferred calls
// first, and so may already have let Close return. The wait is short, because a library may keep goroutines for good.
func awaitGoroutines(before int) {
	for range 50 {
		if runtime.NumGoroutine() <= before {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
