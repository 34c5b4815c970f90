package hvdenv

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"time"
)

// FillStallLimits gives each limit that is 0 the value of its variable, or else its default.
func FillStallLimits(warning, timeout *time.Duration) error {
	err := errors.Join(
		Fill(warning, "HOROVOD_STALL_CHECK_TIME_SECONDS", time.Second),
		Fill(timeout, "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", time.Second))
	*warning = cmp.Or(*warning, time.Minute)
	*timeout = cmp.Or(*timeout, 30*time.Minute)
	return err
}

// Fill gives a field that is 0 the value of a variable, if that is set. A variable's 0 means none or never, and becomes -1.
func Fill[T int | time.Duration](field *T, variable string, unit T) error {
	text := os.Getenv(variable)
	if text == "" || *field != 0 {
		return nil
	}
	n, err := strconv.ParseFloat(text, 64)
	n *= float64(unit)
	if err != nil || !(n >= 0 && n < math.MaxInt64) {
		return fmt.Errorf("%s is %q: want a number that is not negative", variable, text)
	}
	*field = cmp.Or(T(n), -1)
	return nil
}
