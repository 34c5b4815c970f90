package collective

import (
	"fmt"
	"sync"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/tensor"
)

// messageLog is the flight recorder's log of Send and Recv, whose calls may overlap. A nil one records nothing.
type messageLog struct {
	mu sync.Mutex
	*flight.Log
}

// keptMessages is the length of a messageLog.
const keptMessages = 128

func newMessageLog(recorder *flight.GroupRecorder) *messageLog {
	l := new(messageLog)
	l.Log = recorder.NewLog(flight.LogConfig{Kind: flight.Messages, Length: keptMessages, Lock: &l.mu, Describe: describeMessage})
	return l
}

// begin takes the zero Buffer if the call has none yet.
func (l *messageLog) begin(c *flight.Call, direction, peer int, buf tensor.Buffer) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.BeginLocked(c, [...]string{"Send", "Recv"}[direction])
	l.OfferLocked(c)
	c.Detail = uint64(summarize(kindSend, buf, peer))
}

func (l *messageLog) end(c *flight.Call, err error) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.EndLocked(c, err)
}

func describeMessage(e *flight.Entry, detail uint64) {
	s := summary(detail)
	if s.dtype() != 0 {
		e.Shape = s.elements()
	}
	if e.State != flight.Done {
		e.WaitsFor = []int{s.argument()}
	}
	if e.Name == "Send" {
		e.Name = fmt.Sprint("Send to rank ", s.argument())
	} else {
		e.Name = fmt.Sprint("Recv from rank ", s.argument())
	}
}
