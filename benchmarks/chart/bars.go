package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

// No op takes a time outside these bounds, and the axes could not be drawn for all that do.
const leastNs, mostNs = 1e-3, 1e13

// drawBars turns ns per op into millions of ops a second, so that a slow peer does not dwarf the rest.
func drawBars(records [][]string, format string) (io.WriterTo, error) {
	workloads := slices.DeleteFunc(slices.Clone(records[0][1:]), func(name string) bool { return strings.HasPrefix(name, "METG") })
	if len(workloads) == 0 {
		return nil, errors.New("the table has no column of a workload")
	}

	p := plot.New()
	p.Y.Label.Text = "millions of empty ops a second"
	p.Legend.Top = true
	p.NominalX(workloads...)
	const width = 9
	for i, record := range records[1:] {
		rates := make(plotter.Values, len(workloads))
		for j := range rates {
			ns, err := strconv.ParseFloat(record[1+j], 64)
			if err != nil {
				return nil, fmt.Errorf("row %d: %w", i+2, err)
			}
			if !(ns >= leastNs && ns <= mostNs) {
				return nil, fmt.Errorf("row %d: %v ns is not the time of an op", i+2, ns)
			}
			rates[j] = 1000 / ns
		}
		bars, err := plotter.NewBarChart(rates, width)
		if err != nil {
			return nil, err
		}
		bars.Color, bars.LineStyle.Width = colors[i%len(colors)], 0
		bars.Offset = width * (vg.Length(i) - vg.Length(len(records)-2)/2)
		p.Add(bars)
		p.Legend.Add(record[0], bars)
	}
	p.Y.Max = math.Ceil(p.Y.Max)
	return p.WriterTo(640, 280, format)
}
