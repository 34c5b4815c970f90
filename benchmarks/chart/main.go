package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"image/color"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

// colors keep apart for readers who confuse red and green. The first is varflow's.
var colors = []color.RGBA{
	{0, 114, 178, 255}, {230, 159, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255},
	{213, 94, 0, 255}, {86, 180, 233, 255}, {120, 120, 120, 255}, {200, 200, 200, 255},
}

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: chart TABLE.csv PICTURE.svg")
		os.Exit(2)
	}
	if err := draw(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "chart:", err)
		os.Exit(1)
	}
}

// draw turns ns per op into millions of ops a second, so that a slow peer does not dwarf the rest.
func draw(from, to string) error {
	text, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	records, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
	if err != nil || len(records) < 2 {
		return errors.Join(fmt.Errorf("%s is not a table with a heading and rows", from), err)
	}
	workloads := slices.DeleteFunc(slices.Clone(records[0][1:]), func(name string) bool { return strings.HasPrefix(name, "METG") })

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
				return fmt.Errorf("%s: %w", from, err)
			}
			rates[j] = 1000 / ns
		}
		bars, err := plotter.NewBarChart(rates, width)
		if err != nil {
			return err
		}
		bars.Color, bars.LineStyle.Width = colors[i%len(colors)], 0
		bars.Offset = width * (vg.Length(i) - vg.Length(len(records)-2)/2)
		p.Add(bars)
		p.Legend.Add(record[0], bars)
	}
	p.Y.Max = math.Ceil(p.Y.Max)
	return p.Save(640, 280, to)
}
