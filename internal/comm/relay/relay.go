package relay

// Abort is a cause for collective.Group.Abort that has the group fail with Err as it is. The rank that aborted first so
// keeps the blame, where any other cause would be wrapped in an abort by this rank.
type Abort struct{ Err error }

func (a Abort) Error() string { return a.Err.Error() }
