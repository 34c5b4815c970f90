package callback

import "github.com/varflow/varflow/internal/base/guard"

// Go runs fn in a new goroutine and reports its outcome to done. A panic or runtime.Goexit in fn is reported as an
// error that carries the stack.
func Go(done Done, fn func() error) {
	go func() {
		_, err := guard.Call(fn, done)
		done(err)
	}()
}
