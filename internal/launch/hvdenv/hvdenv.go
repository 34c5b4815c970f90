package hvdenv

import (
	"cmp"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/varflow/varflow/internal/launch/setting"
)

// off is what a Config's field holds for none or never. A variable says that with 0.
const off = -1

// FillStallLimits gives each limit that is 0 the value of its variable, or else its default.
// As in Horovod, HOROVOD_STALL_CHECK_DISABLE turns both limits off, whatever their own variables say.
func FillStallLimits(warning, timeout *time.Duration) error {
	var disabled bool
	if err := setting.Fill(&disabled, "HOROVOD_STALL_CHECK_DISABLE", setting.Bool); err != nil {
		return err
	}
	if disabled {
		*warning = cmp.Or(*warning, off)
		*timeout = cmp.Or(*timeout, off)
	}
	err := errors.Join(
		setting.Fill(warning, "HOROVOD_STALL_CHECK_TIME_SECONDS", zeroIsOff(setting.Duration)),
		setting.Fill(timeout, "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", zeroIsOff(setting.Duration)))
	*warning = cmp.Or(*warning, time.Minute)
	*timeout = cmp.Or(*timeout, 30*time.Minute)
	return err
}

// FillFusionThreshold gives a threshold that is 0 the value of its variable, or else its default.
func FillFusionThreshold(bytes *int) error {
	err := setting.Fill(bytes, "HOROVOD_FUSION_THRESHOLD", zeroIsOff(setting.Bytes))
	*bytes = cmp.Or(*bytes, 128<<20)
	return err
}

// TimelinePath returns the file that HOROVOD_TIMELINE names, or "".
// To Horovod, DYNAMIC means that the program will start a timeline itself, which here it does with a profiler of its own.
func TimelinePath() string {
	path := os.Getenv("HOROVOD_TIMELINE")
	if word := strings.TrimSpace(path); word == "" || word == "DYNAMIC" {
		return ""
	}
	return path
}

func zeroIsOff[T int | time.Duration](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		value, err := parse(text)
		return cmp.Or(value, off), err
	}
}
