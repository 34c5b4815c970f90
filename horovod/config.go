package horovod

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/varflow/varflow/engine/trace"
	"github.com/varflow/varflow/internal/launch/hvdenv"
)

// Config sets a session up. The zero value is a good default. Give all ranks the same numbers.
// A field that is left empty is taken from Horovod's environment variable for it, where 0 means none or never.
// HOROVOD_STALL_CHECK_DISABLE makes that never for both stall limits.
type Config struct {
	// FusionThreshold (HOROVOD_FUSION_THRESHOLD) is the most bytes that travel as one batch.
	// 0 means 128 MiB, and a negative value no fusion.
	FusionThreshold int

	// StallWarning (HOROVOD_STALL_CHECK_TIME_SECONDS) is how long a use may lack ranks, or a transfer stand still,
	// before that is logged. 0 means a minute, and a negative value never.
	StallWarning time.Duration

	// StallTimeout (HOROVOD_STALL_SHUTDOWN_TIME_SECONDS) is how long a use may lack ranks before it fails on all, with
	// [ErrStalled]. A transfer that stands still for so long ends the session. 0 means 30 minutes, and a negative value
	// never.
	StallTimeout time.Duration

	// Logger receives stall warnings. nil means the engine's.
	Logger *zap.Logger

	// Profiler, if set, is told each use's wait for the other ranks, its packing and its transfer. If it is nil and
	// HOROVOD_TIMELINE names a file, the session has a profiler of its own, which Close writes out. Until then the file
	// has the last ops, in case the rank dies. DYNAMIC names none.
	Profiler *trace.Profiler
}

func (c Config) withDefaults() (Config, error) {
	err := errors.Join(
		hvdenv.FillFusionThreshold(&c.FusionThreshold),
		hvdenv.FillStallLimits(&c.StallWarning, &c.StallTimeout))
	return c, err
}
