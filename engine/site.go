package engine

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
)

// site is the call stack of a push, in checked mode.
type site [12]uintptr

func callSite() *site {
	s := new(site)
	runtime.Callers(3, s[:]) // above Callers, callSite and push
	return s
}

var modulePath = strings.TrimSuffix(reflect.TypeFor[site]().PkgPath(), "engine")

// pushers are the packages that push on their callers' behalf.
var pushers = []string{"engine.", "ops/linalg.", "ops/optim.", "internal/stepper.", "horovod.", "kvstore.", "kvstore/modelstore."}

// String gives the file and line of the first caller outside the library, or "" for a nil site.
func (s *site) String() string {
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
