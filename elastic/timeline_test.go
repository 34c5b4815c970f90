package elastic_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic"
)

func TestEachViewHasTimelinesOfItsOwn(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("HOROVOD_TIMELINE", filepath.Join(folder, "t.json"))
	ranks := newJob(t, 2, 1).newRanks(2)
	ranks[1].load = func(ctx context.Context, _ *elastic.View, step int) error {
		if step == 2 {
			return ranks[1].die(ctx)
		}
		return nil
	}
	ranks[1].startSteps(upTo(4))
	ranks[0].startSteps(upTo(4)).finishes()
	require.Error(t, ranks[1].wait())

	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	assert.Equal(t, []string{"t.json", "t.rank1.json", "t.view2.json"}, names)
}
