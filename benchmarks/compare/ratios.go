package main

import (
	"fmt"
	"slices"
)

// ratio is one row's time over that of the fastest of some others.
type ratio struct {
	title, row string
	peers      []string
}

// samples has one for each round, taken within that round, since the machine may change its pace between rounds.
func (r ratio) samples(t *table, column string) (ratios []float64) {
	for round, own := range t.samples[[2]string{r.row, column}] {
		var peers []float64
		for _, peer := range r.peers {
			if times := t.samples[[2]string{peer, column}]; round < len(times) {
				peers = append(peers, times[round])
			}
		}
		if len(peers) > 0 {
			ratios = append(ratios, own/slices.Min(peers))
		}
	}
	return ratios
}

const ratiosTitle = "median (worst round)"

// writeWithRatios is write, and then the same for the median and the worst of each ratio whose rows were run.
func (t *table) writeWithRatios(path string, ratios []ratio) error {
	if err := t.write(path); err != nil {
		return err
	}
	header := append([]string{ratiosTitle}, t.columns...)
	return writeRecords(path+"-ratios", append([][]string{header}, ratioRecords(t, ratios...)...))
}

// ratioRecords returns a record for each ratio whose rows were run, with a cell for each of t's columns.
func ratioRecords(t *table, ratios ...ratio) (records [][]string) {
	for _, r := range ratios {
		record := []string{r.title}
		for _, column := range t.columns {
			if samples := r.samples(t, column); len(samples) > 0 {
				record = append(record, fmt.Sprintf("%s (%s)", formatRatio(median(samples)), formatRatio(slices.Max(samples))))
			}
		}
		if len(t.columns) > 0 && len(record) == 1+len(t.columns) {
			records = append(records, record)
		}
	}
	return records
}

// formatRatio keeps two digits of a small ratio too.
func formatRatio(x float64) string {
	if x < 0.1 {
		return fmt.Sprintf("%.2g", x)
	}
	return fmt.Sprintf("%.2f", x)
}
