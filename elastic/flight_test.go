package elastic_test

import (
	"bytes"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/elastic"
	"github.com/varflow/varflow/internal/comm/flight"
)

func recordsIn(t *testing.T, folder string) (records []*flight.Record) {
	paths, err := filepath.Glob(filepath.Join(folder, "*.json"))
	require.NoError(t, err)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		record, err := flight.Read(bytes.NewReader(text))
		require.NoError(t, err)
		records = append(records, record)
	}
	return records
}

func TestAJobThatGrowsAndFinishesWritesNoFlightRecord(t *testing.T) {
	folder := t.TempDir()
	t.Setenv(flight.Variable, folder)
	ranks, begun := newJob(t, 2, 2).newRanks(3), newEvent()
	ranks[0].load = func(context.Context, *elastic.View, int) error {
		begun.fire()
		return nil
	}
	ranks[0].startSteps(untilSize(3))
	ranks[1].startSteps(untilSize(3))
	begun.await(t)
	ranks[2].startSteps(untilSize(3))
	for _, r := range ranks {
		r.finishes()
	}
	for _, record := range recordsIn(t, folder) {
		t.Errorf("rank %d of view %d has written a record: %s", record.Rank, record.View, record.Reason)
	}
}

func TestEachBrokenViewHasFlightRecordsOfItsOwn(t *testing.T) {
	folder := t.TempDir()
	t.Setenv(flight.Variable, folder)
	ranks := newJob(t, 3, 1).newRanks(3)
	for i, r := range ranks[1:] {
		r.load = func(ctx context.Context, _ *elastic.View, step int) error {
			if step == 2*(i+1) {
				return r.die(ctx)
			}
			return nil
		}
		r.startSteps(upTo(6))
	}
	ranks[0].startSteps(upTo(6)).finishes()
	require.Error(t, ranks[1].wait())
	require.Error(t, ranks[2].wait())

	type view struct{ number, size int }
	views := map[string]view{}
	for _, record := range recordsIn(t, folder) {
		views[record.Job] = view{record.View, record.Size}
	}
	require.ElementsMatch(t, []view{{1, 3}, {2, 2}}, slices.Collect(maps.Values(views)))
}
