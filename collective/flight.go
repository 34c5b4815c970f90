package collective

import (
	"context"
	"errors"
	"time"

	"github.com/varflow/varflow/collective/backend"
	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/launch/hvdenv"
)

// flightState is a group's part in its rank's flight recorder.
type flightState struct {
	flightSettings
	recorder *flight.GroupRecorder
	// calls and messages are nil in a library's private group.
	calls    *callLog
	messages *messageLog
	watch    *flight.Watch // nil unless records are written
}

func init() {
	flight.RecorderOf = func(g interface{ Rank() int }) *flight.GroupRecorder { return g.(*Group).flight.recorder }
}

// flightSettings are those of a first group, which its splits inherit.
type flightSettings struct {
	folder       string
	stallWarning time.Duration
	// invalid is for a group from New, which cannot fail. A session or a store on it then does.
	invalid error
}

func readFlightSettings() (s flightSettings) {
	if s.folder, s.invalid = flight.Folder(); s.folder != "" {
		timeout := time.Duration(-1) // A group's own calls have none.
		s.invalid = hvdenv.FillStallLimits(&s.stallWarning, &timeout)
	}
	return s
}

// startRecorder is for a first group.
func (g *Group) startRecorder(s flightSettings) {
	g.flight = flightState{flightSettings: s, recorder: flight.New(s.folder, g.rank, g.size)}
	g.startLogs()
}

func (g *Group) startLogs() {
	f := &g.flight
	f.calls = newCallLog(f.recorder, &g.users)
	f.messages = newMessageLog(f.recorder)
	if f.recorder.Writes() && f.stallWarning > 0 {
		f.watch = f.recorder.Watch(f.stallWarning, f.calls, f.messages)
	}
}

// inheritRecorder gives a new group, which is not yet in use, a recorder that descends from the parent's.
func (g *Group) inheritRecorder(ctx context.Context, parent *flightState, recorder *flight.GroupRecorder) {
	g.flight = flightState{flightSettings: parent.flightSettings, recorder: recorder}
	switch privacy := flight.PrivacyOf(ctx); {
	case privacy == flight.Unrecorded:
		g.flight.recorder = nil
	case privacy == flight.Public && parent.calls != nil:
		g.startLogs()
	}
}

func (f *flightState) closeLogs() {
	if f.calls == nil {
		return
	}
	if f.watch != nil {
		f.watch.Stop()
	}
	f.recorder.Remove(f.calls)
	f.messages.Close()
}

// recordFailedCall must come after the call's entry has ended, and before its caller has the error. The failures of a private
// group are left to its library, since they include the orderly end of another rank.
func (g *Group) recordFailedCall(err error) {
	if g.flight.calls == nil || !g.flight.recorder.Writes() {
		return
	}
	if hasClosed := backend.BlameOf(err).Rank == g.rank && errors.Is(err, errClosed); !hasClosed {
		g.flight.recorder.WriteFailure(err)
	}
}

// recordClose is for a rank that leaves its job with an error.
func (g *Group) recordClose(cause error) {
	if cause != nil && g.parent == nil {
		g.flight.recorder.WriteFailure(cause)
	}
}
