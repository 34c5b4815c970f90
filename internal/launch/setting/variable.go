package setting

import (
	"fmt"
	"os"
	"strings"
)

// Fill gives a field that is zero the value of a variable, unless that is unset or blank.
// Its error shows the variable's text, so it is not for secrets.
func Fill[T comparable](field *T, variable string, parse func(string) (T, error)) error {
	var zero T
	text := os.Getenv(variable)
	if *field != zero || strings.TrimSpace(text) == "" {
		return nil
	}
	value, err := parse(text)
	if err != nil {
		return fmt.Errorf("%s is %q: %w", variable, text, err)
	}
	*field = value
	return nil
}
