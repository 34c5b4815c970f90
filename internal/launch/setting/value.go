package setting

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

var (
	errBool     = errors.New("want 1, true, yes or on, or else 0, false, no or off")
	errDuration = errors.New("want a time that is not negative: seconds, such as 30, or a number with a unit, such as 500ms, 30s or 5m")
	errBytes    = errors.New("want a size that is not negative: bytes, such as 65536, or a number with a unit, such as 64KiB or 64MB")
)

// Bool reads a switch. Any whole number above 0 is on, as it is to Horovod.
func Bool(text string) (bool, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	switch text {
	case "t", "true", "y", "yes", "on":
		return true, nil
	case "f", "false", "n", "no", "off":
		return false, nil
	}
	number, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return false, errBool
	}
	return number > 0, nil
}

var (
	// spaceBesideUnit matches no space between two digits, since "1 5s" must not become 15s.
	spaceBesideUnit = regexp.MustCompile(`\s*(\pL+)\s*`)
	longTimeUnit    = regexp.MustCompile(`(s)ec(?:ond)?s?|(m)in(?:ute)?s?|(h)(?:ou)?rs?`)
)

// Duration reads a time that is not negative. A number with no unit is in seconds.
func Duration(text string) (time.Duration, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if seconds, err := strconv.ParseFloat(text, 64); err == nil {
		return whole[time.Duration](seconds*float64(time.Second), errDuration)
	}
	text = spaceBesideUnit.ReplaceAllString(text, "$1")
	text = longTimeUnit.ReplaceAllString(text, "$1$2$3")
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return 0, errDuration
	}
	return duration, nil
}

var decimalSizeUnit = regexp.MustCompile(`([kmgtpe])b?$`)

// Bytes reads a size. Every unit is a power of 1024, as in horovodrun and varflow bench, so 64MB is 64MiB.
func Bytes(text string) (int, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if bytes, err := strconv.ParseFloat(text, 64); err == nil {
		return whole[int](bytes, errBytes)
	}
	if strings.Contains(text, ",") {
		return 0, errBytes // some write 1,5 for one and a half, which humanize takes for 15
	}
	bytes, err := humanize.ParseBytes(decimalSizeUnit.ReplaceAllString(text, "${1}ib"))
	if err != nil {
		return 0, errBytes
	}
	return whole[int](float64(bytes), errBytes)
}

// whole drops the fraction of a number, or returns invalid if the number is negative, too large for T, or NaN.
func whole[T int | time.Duration](number float64, invalid error) (T, error) {
	if number >= 0 && number < math.MaxInt64 && int64(T(number)) == int64(number) {
		return T(number), nil
	}
	return 0, invalid
}

// Name returns the one of names that text means. An exact match wins, so names may differ in case alone.
// If text means none of them, or several, it is returned without the space around it.
func Name(text string, names []string) string {
	if slices.Contains(names, text) {
		return text
	}
	text = strings.TrimSpace(text)
	matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.EqualFold(name, text) })
	if len(matches) == 1 {
		return matches[0]
	}
	return text
}
