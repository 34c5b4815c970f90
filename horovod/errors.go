package horovod

import (
	"github.com/varflow/varflow/internal/agree"
	"github.com/varflow/varflow/internal/base/sentinel"
	"github.com/varflow/varflow/vars"
)

var (
	// ErrStalled is wrapped by the failure of a use that lacked ranks, or whose transfer stood still, for Config.StallTimeout.
	ErrStalled = agree.ErrStalled
	// ErrClosed is the failure of a call made after [Session.Close].
	ErrClosed = sentinel.New("horovod.ErrClosed", "horovod session is closed")
	// ErrNotFinite is wrapped by the failure of an [Optimizer]'s step whose gradient has a NaN or an infinity.
	// It is [vars.ErrNotFinite].
	ErrNotFinite = vars.ErrNotFinite
)

var errLeft = sentinel.New("horovod.errLeft", "it closed its horovod session")
