package ops

import "fmt"

// Error is an op's failure. The variables that the op writes hold it, and the ops that are skipped because of it hand
// the same value on.
type Error struct {
	// Op names the op that failed first.
	Op string
	// Err is what it returned, passed to done or panicked with.
	Err error
	// Site is the file and line of its push, if the engine has Checked or DetectAnomalies.
	Site string
}

func (e *Error) Error() string {
	if e.Site != "" {
		return fmt.Sprintf("op %q (%s): %v", e.Op, e.Site, e.Err)
	}
	return fmt.Sprintf("op %q: %v", e.Op, e.Err)
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }
