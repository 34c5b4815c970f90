package agree

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"
)

// TestScripts runs the files in testdata/scripts. Each command is an event, after which all messages are delivered. What
// follows its "----" is what the ranks have then logged and decided. With -rewrite, go test writes that part.
//
//	ranks size=N [fanout=N] [messages]   starts afresh; with messages, those are shown too
//	call rank=(R,...) name=X [signature=S] [step=N] [priority=N] [bytes=N] [fault] [early]
//	turn rank=R name=X call=K            gives its turn to a call that was made early
//	join rank=(R,...)
//	close rank=(R,...)
//	stop rank=(R,...)                    they hear nothing more, and their time stands still
//	wait for=DURATION                    a stall is logged after 1m, and fails after 1h
//	hold                                 the root decides nothing, as during a transfer
//	release bytes=N                      it decides again, in batches of that size
//
// A decision lists each rank's call: "#2" is its second of that name, "late" one that it has yet to make, and "-" none.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata/scripts", func(t *testing.T, path string) {
		var s script
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s.lines = nil
			s.run(t, d)
			s.settle()
			s.report()
			return strings.Join(s.lines, "\n")
		})
	})
}

type script struct {
	*network
	early map[earlyCall]func()
	lines []string
}

type earlyCall struct {
	rank int
	name string
	call int
}

var scriptConfig = Config[int]{
	Limits: testLimits, Left: errors.New("it has closed"), Contrast: func(a, b Signature) (string, string) { return string(a), string(b) },
}

func (s *script) say(format string, args ...any) {
	s.lines = append(s.lines, fmt.Sprintf(format, args...))
}

func (s *script) run(t *testing.T, d *datadriven.TestData) {
	var ranks []int
	d.MaybeScanArgs(t, "rank", &ranks)
	each := func(do func(*testRank)) {
		for _, rank := range ranks {
			do(s.ranks[rank])
			s.settle()
		}
	}
	switch d.Cmd {
	case "ranks":
		s.start(t, d)
	case "call":
		each(func(r *testRank) { s.call(t, d, r) })
	case "turn":
		key := earlyCall{rank: ranks[0]}
		d.ScanArgs(t, "name", &key.name)
		d.ScanArgs(t, "call", &key.call)
		s.early[key]()
	case "join":
		each((*testRank).join)
	case "close":
		each((*testRank).closeOwnCalls)
	case "stop":
		each(func(r *testRank) { r.stopped = true })
	case "wait":
		var duration time.Duration
		d.ScanArgs(t, "for", &duration)
		s.wait(duration)
	case "hold":
		s.limit = 0
	case "release":
		d.ScanArgs(t, "bytes", &s.limit)
	default:
		d.Fatalf(t, "unknown command %q", d.Cmd)
	}
}

func (s *script) start(t *testing.T, d *datadriven.TestData) {
	size, children := 0, fanout
	d.ScanArgs(t, "size", &size)
	d.MaybeScanArgs(t, "fanout", &children)
	s.network, s.early = newNetwork(t, size, children, 1), map[earlyCall]func(){}
	if d.HasArg("messages") {
		s.observe = func(r route, m message) { s.say("%d -> %d: %s", r.from, r.to, describeMessage(r, m)) }
	}
}

func describeMessage(r route, m message) string {
	switch signal := m.signal.(type) {
	case nil:
		if r.from < r.to {
			return "decision on " + ShownName(m.name)
		}
		return "part of " + ShownName(m.name)
	case demand:
		return []string{probe: "probe ", report: "report ", expire: "expire "}[signal.kind] + signal.name
	case stallNotice:
		return signal.name + " has stalled"
	case closingNotice:
		return "closing"
	default:
		return "end of batch"
	}
}

func (s *script) call(t *testing.T, d *datadriven.TestData, r *testRank) {
	var name string
	var o Offer
	signature := "the usual"
	d.ScanArgs(t, "name", &name)
	d.MaybeScanArgs(t, "signature", &signature)
	d.MaybeScanArgs(t, "priority", &o.Priority)
	d.MaybeScanArgs(t, "bytes", &o.Bytes)
	o.Signature, o.Step.Given = Signature(signature), d.MaybeScanArgs(t, "step", &o.Step.Number)
	if d.HasArg("fault") {
		o.Fault = errors.New("its input has failed")
	}
	c := r.beginCall(name)
	switch {
	case c.putIn:
		s.say("rank %d: %s #%d is for a use that it has missed", r.rank, name, c.Value)
	case d.HasArg("early"):
		s.early[earlyCall{r.rank, name, c.Value}] = func() { r.giveTurn(c, o) }
	default:
		r.giveTurn(c, o)
	}
}

// wait stops at the first tick at which a rank gives up, since that aborts them all.
func (s *script) wait(duration time.Duration) {
	for ; duration > 0; duration -= testLimits.Period() {
		for _, r := range s.ranks {
			if r.stopped {
				continue
			}
			if err := r.tick(testLimits.Period(), false); err != nil {
				s.say("rank %d aborts: %v", r.rank, err)
				return
			}
		}
		s.settle()
	}
}

// report says what has been logged and decided since the last one.
func (s *script) report() {
	loggers := map[string][]int{}
	for _, r := range s.ranks {
		for _, stall := range r.logged {
			line := fmt.Sprintf("%s lacks %v", ShownName(stall.name), stall.missing)
			loggers[line] = append(loggers[line], r.rank)
		}
	}
	for _, line := range slices.Sorted(maps.Keys(loggers)) {
		s.say("ranks %v log: %s", loggers[line], line)
	}
	for b, batch := range s.ranks[0].decided {
		if b > 0 && s.limit < math.MaxInt {
			s.say("next batch")
		}
		for i := range batch {
			s.reportDecision(b, i)
		}
	}
	for _, r := range s.ranks {
		r.logged, r.decided = nil, nil
	}
}

func (s *script) reportDecision(batch, index int) {
	d := &s.ranks[0].decided[batch][index]
	var calls []string
	for _, r := range s.ranks {
		if r.stopped {
			calls = append(calls, "stopped")
			continue
		}
		own := r.decided[batch][index]
		require.Equal(s.t, d.Name, own.Name)
		require.Equal(s.t, d.Part, own.Part)
		switch {
		case own.Call == nil:
			calls = append(calls, "-")
		case own.Call.Value == 0:
			calls = append(calls, "late")
		default:
			calls = append(calls, fmt.Sprint("#", own.Call.Value))
		}
	}
	outcome := "agreed"
	switch err := scriptConfig.verdict(d, 0); {
	case err != nil:
		outcome = "fails: " + err.Error()
	case d.Name == JoinName:
		outcome = fmt.Sprint("agreed, and the last is rank ", d.Last)
	case d.Joined > 0:
		outcome = fmt.Sprintf("agreed, with %d standing in", d.Joined)
	}
	s.say("%s %v %s", ShownName(d.Name), calls, outcome)
}
