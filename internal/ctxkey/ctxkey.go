package ctxkey

// InputErr finds the reason why an Always op would have been skipped.
type InputErr struct{}
