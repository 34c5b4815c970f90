package testsize

import "os"

// Full tells whether tests are to run at their full size.
func Full() bool { return os.Getenv("VARFLOW_TEST_FULL") != "" }

// Choose returns quick by default, and full if tests are to run at their full size.
func Choose[T any](quick, full T) T {
	if Full() {
		return full
	}
	return quick
}
