package flight

import "context"

// Privacy says how much is recorded of a new group. A library's calls on its own groups would tell a user nothing.
type Privacy uint8

const (
	// Public is for a program's group, whose own calls are logged.
	Public Privacy = iota
	// Private is for a group on whose recorder a library keeps a log of what the calls are for. See [RecorderOf].
	Private
	// Unrecorded gives the group no recorder at all, and so none to what descends from it.
	Unrecorded
)

type privacyKey struct{}

// WithPrivacy returns the context for the Duplicate that makes such a group.
func WithPrivacy(ctx context.Context, p Privacy) context.Context {
	return context.WithValue(ctx, privacyKey{}, p)
}

// PrivacyOf is Public unless the context says otherwise.
func PrivacyOf(ctx context.Context) Privacy {
	p, _ := ctx.Value(privacyKey{}).(Privacy)
	return p
}

// RecorderOf takes a *collective.Group. Package collective sets it when it is initialized, which keeps recorders out of its API.
var RecorderOf func(group interface{ Rank() int }) *GroupRecorder
