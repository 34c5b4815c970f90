package rounds_test

import (
	"testing"

	"github.com/varflow/varflow/internal/testsupport/seeded"
)

func TestMain(m *testing.M) {
	seeded.Fix()
	m.Run()
}
