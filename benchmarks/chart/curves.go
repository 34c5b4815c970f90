package main

import (
	"cmp"
	"fmt"
	"image/color"
	"io"
	"math"
	"slices"
	"strconv"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// curveColumns is the heading that benchmarks.WriteCurves writes.
var curveColumns = []string{"workload", "scheduler", "workers", "length_ns", "efficiency"}

const (
	panelWidth, panelHeight vg.Length = 420, 260
	legendRowHeight         vg.Length = 15

	// Beyond these limits a picture could not be read, and a PNG would take gigabytes.
	maxPanels, maxSeries = 64, 64
	// maxEfficiency leaves room for a scheduler that uses more cores than it was given workers.
	maxEfficiency = 1e4
)

// curveTable holds the points of each line. Workloads and series are in the order of their first rows.
type curveTable struct {
	workloads, series []string
	points            map[line]plotter.XYs
}

// line is one curve. A series is a scheduler with a number of workers, and looks the same in every panel.
type line struct{ workload, series string }

func parseCurves(rows [][]string) (*curveTable, error) {
	t := &curveTable{points: map[line]plotter.XYs{}}
	for i, row := range rows {
		l, point, err := parseCurveRow(row)
		if err != nil {
			return nil, fmt.Errorf("row %d: %w", i+2, err)
		}
		if !slices.Contains(t.workloads, l.workload) {
			t.workloads = append(t.workloads, l.workload)
		}
		if !slices.Contains(t.series, l.series) {
			t.series = append(t.series, l.series)
		}
		if len(t.workloads) > maxPanels || len(t.series) > maxSeries {
			return nil, fmt.Errorf("a picture holds at most %d workloads, with %d lines each", maxPanels, maxSeries)
		}
		t.points[l] = append(t.points[l], point)
	}
	for _, points := range t.points {
		slices.SortStableFunc(points, func(a, b plotter.XY) int { return cmp.Compare(a.X, b.X) })
	}
	return t, nil
}

func parseCurveRow(row []string) (line, plotter.XY, error) {
	workers, err := strconv.Atoi(row[2])
	if err != nil || workers < 1 {
		return line{}, plotter.XY{}, fmt.Errorf("%q is not a number of workers", row[2])
	}
	length, err := strconv.ParseFloat(row[3], 64)
	if err != nil || !(length >= 1 && length <= mostNs) {
		return line{}, plotter.XY{}, fmt.Errorf("%q is not the length of an op in nanoseconds", row[3])
	}
	efficiency, err := strconv.ParseFloat(row[4], 64)
	if err != nil || !(efficiency >= 0 && efficiency <= maxEfficiency) {
		return line{}, plotter.XY{}, fmt.Errorf("%q is not an efficiency", row[4])
	}
	series := fmt.Sprintf("%s, %d workers", row[1], workers)
	if workers == 1 {
		series = row[1] + ", 1 worker"
	}
	return line{row[0], series}, plotter.XY{X: length, Y: 100 * efficiency}, nil
}

// drawCurves draws a panel for each workload, two in a row, over one legend.
func drawCurves(rows [][]string, format string) (io.WriterTo, error) {
	table, err := parseCurves(rows)
	if err != nil {
		return nil, err
	}
	tiles := draw.Tiles{
		Cols: min(len(table.workloads), 2), Rows: (len(table.workloads) + 1) / 2,
		PadX: 16, PadY: 16, PadTop: 4, PadRight: 12,
	}
	legendHeight := legendRowHeight * vg.Length(len(table.series)+1)
	width, height := panelWidth*vg.Length(tiles.Cols), panelHeight*vg.Length(tiles.Rows)+legendHeight
	picture, err := draw.NewFormattedCanvas(width, height, format)
	if err != nil {
		return nil, err
	}
	whole := draw.New(picture)
	// A clear background would hide the black text on a dark page.
	whole.SetColor(color.White)
	whole.Fill(whole.Path())

	panels := draw.Crop(whole, 0, 0, legendHeight, 0)
	for i, workload := range table.workloads {
		table.panel(workload).Draw(tiles.At(panels, i%tiles.Cols, i/tiles.Cols))
	}
	legend := plot.NewLegend()
	legend.Left, legend.XOffs, legend.YOffs, legend.Padding = true, 40, legendRowHeight/2, 3
	for i, series := range table.series {
		stroke, marks := styled(i, nil)
		legend.Add(series, stroke, marks)
	}
	legend.Draw(whole)
	return picture, nil
}

func (t *curveTable) panel(workload string) *plot.Plot {
	p := plot.New()
	p.Title.Text = workload
	p.X.Label.Text, p.Y.Label.Text = "length of an op", "efficiency, %"
	p.X.Scale, p.X.Tick.Marker = plot.LogScale{}, plot.TickerFunc(lengthTicks)
	for i, series := range t.series {
		if points := t.points[line{workload, series}]; len(points) > 0 {
			p.Add(styled(i, points))
		}
	}
	// The margin also gives a single point a range that a logarithmic axis can show.
	p.X.Min, p.X.Max = p.X.Min/1.2, p.X.Max*1.2
	p.Y.Min, p.Y.Max = 0, max(p.Y.Max, 100)
	if p.Y.Max < 150 {
		p.Y.Tick.Marker = plot.ConstantTicks{
			{Value: 0, Label: "0"}, {Value: 50, Label: "50"}, {Value: 80, Label: "80"}, {Value: 100, Label: "100"},
		}
	}
	// A curve crosses these lines at its METGs.
	for _, goal := range []float64{50, 80} {
		p.Add(&plotter.Line{
			XYs:       plotter.XYs{{X: p.X.Min, Y: goal}, {X: p.X.Max, Y: goal}},
			LineStyle: draw.LineStyle{Color: color.Gray{Y: 150}, Width: 0.5, Dashes: []vg.Length{3, 3}},
		})
	}
	return p
}

// styled returns the line and the marks of a series. One shape fewer than there are colors gives more pairs.
func styled(series int, points plotter.XYs) (*plotter.Line, *plotter.Scatter) {
	ink, shape := colors[series%len(colors)], plotutil.Shape(series%(len(colors)-1))
	return &plotter.Line{XYs: points, LineStyle: draw.LineStyle{Color: ink, Width: 1.2}},
		&plotter.Scatter{XYs: points, GlyphStyle: draw.GlyphStyle{Color: ink, Radius: 2, Shape: shape}}
}

// lengthTicks labels each power of ten, as a duration.
func lengthTicks(least, most float64) (ticks []plot.Tick) {
	for decade := math.Pow(10, math.Floor(math.Log10(least))); decade <= most; decade *= 10 {
		ticks = append(ticks, plot.Tick{Value: decade, Label: time.Duration(math.Round(decade)).String()})
		for multiple := 2.0; multiple < 10; multiple++ {
			ticks = append(ticks, plot.Tick{Value: multiple * decade})
		}
	}
	return ticks
}
