package horovod

import (
	"cmp"
	"time"

	"go.uber.org/zap"
)

// Config sets a session up. The zero value is a good default. Give all ranks the same.
type Config struct {
	// FusionThreshold is the most bytes that travel as one batch. 0 means 128 MiB, and a negative value no fusion.
	FusionThreshold int

	// StallWarning is how long a use may lack ranks before they are logged. 0 means a minute, and a negative value never.
	StallWarning time.Duration

	// StallTimeout is how long a use may lack ranks before it fails on all, with [ErrStalled].
	// 0 means 30 minutes, and a negative value never.
	StallTimeout time.Duration

	// Logger receives stall warnings. nil means the engine's.
	Logger *zap.Logger
}

func (c Config) withDefaults() Config {
	c.FusionThreshold = cmp.Or(c.FusionThreshold, 128<<20)
	c.StallWarning = cmp.Or(c.StallWarning, time.Minute)
	c.StallTimeout = cmp.Or(c.StallTimeout, 30*time.Minute)
	return c
}

// stallPeriod is how often open uses are checked, so that they are reported at most a quarter late. It is 0 for never.
func (c Config) stallPeriod() time.Duration {
	shortest := min(c.StallWarning, c.StallTimeout)
	if shortest < 0 {
		shortest = max(c.StallWarning, c.StallTimeout)
	}
	if shortest < 0 {
		return 0
	}
	return max(shortest/4, time.Millisecond)
}
