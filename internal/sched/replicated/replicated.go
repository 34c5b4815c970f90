package replicated

import "github.com/varflow/varflow/vars"

// Checker is the Pusher of a commit that knows which variables all ranks hold alike.
type Checker interface {
	// Require fails the rank unless v is one of them. v is the weights of a parameter, or state that belongs to it.
	Require(v vars.Ref, parameter string)
}
