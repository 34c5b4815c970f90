package callsite

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
)

// Site is the call stack of a push.
type Site [32]uintptr

// Here returns the stack of its caller.
func Here() *Site {
	s := new(Site)
	runtime.Callers(2, s[:])
	return s
}

var modulePath = strings.TrimSuffix(reflect.TypeFor[Site]().PkgPath(), "engine/internal/callsite")

// pushers are the packages that push on their callers' behalf.
var pushers = []string{
	"engine.", "ops/linalg.", "ops/optim.", "internal/data/stepper.", "device.", "horovod.", "kvstore.", "kvstore/modelstore.",
	"elastic.", "gomlx/dataparallel.",
}

// String gives the file and line of the first caller outside the library, or "" for a nil site.
func (s *Site) String() string {
	if s == nil {
		return ""
	}
	frames := runtime.CallersFrames(s[:])
	for {
		f, more := frames.Next()
		if !more || !inLibrary(f.Function) {
			return fmt.Sprintf("%s:%d", f.File, f.Line)
		}
	}
}

func inLibrary(function string) bool {
	for _, pkg := range pushers {
		if strings.HasPrefix(function, modulePath+pkg) {
			return true
		}
	}
	return false
}
