package main

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"image/color"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// colors keep apart for readers who confuse red and green. The first is varflow's.
var colors = []color.RGBA{
	{0, 114, 178, 255}, {230, 159, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255},
	{213, 94, 0, 255}, {86, 180, 233, 255}, {120, 120, 120, 255}, {200, 200, 200, 255}, {0, 0, 0, 255},
}

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: chart TABLE.csv PICTURE.svg")
		os.Exit(2)
	}
	if err := drawFile(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "chart:", err)
		os.Exit(1)
	}
}

func drawFile(from, to string) error {
	table, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	format := strings.ToLower(strings.TrimPrefix(filepath.Ext(to), "."))
	picture, err := drawTable(table, format)
	if err != nil {
		return fmt.Errorf("drawing %s as %s: %w", from, to, err)
	}
	return os.WriteFile(to, picture, 0o666)
}

// drawTable tells the kind of a table by its heading.
func drawTable(table []byte, format string) ([]byte, error) {
	records, err := csv.NewReader(bytes.NewReader(table)).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(records) < 2 {
		return nil, errors.New("it is not a table with a heading and rows")
	}
	for _, record := range records {
		for i := range record {
			record[i] = strings.Map(printable, record[i])
		}
	}
	var picture io.WriterTo
	if slices.Equal(records[0], curveColumns) {
		picture, err = drawCurves(records[1:], format)
	} else {
		picture, err = drawBars(records, format)
	}
	if err != nil {
		return nil, err
	}
	var encoded bytes.Buffer
	_, err = picture.WriteTo(&encoded)
	return encoded.Bytes(), err
}

// printable replaces what SVG cannot hold, even escaped.
func printable(r rune) rune {
	if !unicode.IsPrint(r) {
		return '?'
	}
	return r
}
