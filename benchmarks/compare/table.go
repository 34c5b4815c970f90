package main

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
)

// table collects samples, and reports their medians.
type table struct {
	title         string
	rows, columns []string
	samples       map[[2]string][]float64
}

func (t *table) add(row, column string, sample float64) {
	if !slices.Contains(t.rows, row) {
		t.rows = append(t.rows, row)
	}
	if !slices.Contains(t.columns, column) {
		t.columns = append(t.columns, column)
	}
	if t.samples == nil {
		t.samples = map[[2]string][]float64{}
	}
	t.samples[[2]string{row, column}] = append(t.samples[[2]string{row, column}], sample)
}

// median is NaN for an empty cell.
func (t *table) median(row, column string) float64 { return median(t.samples[[2]string{row, column}]) }

func median(samples []float64) float64 {
	samples = slices.Sorted(slices.Values(samples))
	if len(samples) == 0 {
		return math.NaN()
	}
	return samples[len(samples)/2]
}

func format(x float64) string {
	switch {
	case math.IsNaN(x):
		return ""
	case math.IsInf(x, 0):
		return "none"
	case x >= 100:
		return strconv.FormatFloat(x, 'f', 0, 64)
	case x >= 10:
		return strconv.FormatFloat(x, 'f', 1, 64)
	}
	return strconv.FormatFloat(x, 'f', 2, 64)
}

// write prints the table, and saves it as path.md and path.csv.
func (t *table) write(path string) error { return writeRecords(path, t.records()) }

// records returns the header, and then each row's name and medians.
func (t *table) records() [][]string {
	records := [][]string{append([]string{t.title}, t.columns...)}
	for _, row := range t.rows {
		record := []string{row}
		for _, column := range t.columns {
			record = append(record, format(t.median(row, column)))
		}
		records = append(records, record)
	}
	return records
}

// writeRecords takes the header first. It does nothing for a table with no figures.
func writeRecords(path string, records [][]string) error {
	if len(records) == 1 || len(records[0]) == 1 {
		return nil
	}
	var markdown, values bytes.Buffer
	for i, record := range records {
		fmt.Fprintf(&markdown, "| %s |\n", strings.Join(record, " | "))
		if i == 0 {
			fmt.Fprintf(&markdown, "|---|%s\n", strings.Repeat("--:|", len(record)-1))
		}
	}
	fmt.Println(markdown.String())
	return errors.Join(csv.NewWriter(&values).WriteAll(records),
		os.WriteFile(path+".md", markdown.Bytes(), 0o600), os.WriteFile(path+".csv", values.Bytes(), 0o600))
}
