package main

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

const curveHeading = "workload,scheduler,workers,length_ns,efficiency\n"

func storedCurves(t testing.TB) []byte {
	table, err := os.ReadFile("testdata/curves.csv")
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// texts returns what an SVG picture says, and fails unless it is well formed.
func texts(t *testing.T, svg []byte) (all []string) {
	for decoder := xml.NewDecoder(bytes.NewReader(svg)); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return all
		}
		if err != nil {
			t.Fatal(err)
		}
		if text, ok := token.(xml.CharData); ok {
			all = append(all, string(text))
		}
	}
}

func TestCurvesHaveAPanelForEachWorkloadAndKeepNamesAsText(t *testing.T) {
	svg, err := drawTable(append(storedCurves(t), "\x1b$x^2$</text>,alone,1,1,0\n"...), "svg")
	if err != nil {
		t.Fatal(err)
	}
	said := texts(t, svg)
	for _, want := range []string{"fft", "tree", "?$x^2$</text>", `a<b, "c", 2 workers`, "alone, 1 worker", "10µs", "50", "80"} {
		if !slices.Contains(said, want) {
			t.Errorf("the picture does not say %q", want)
		}
	}
}

func TestAWrongTableIsRefused(t *testing.T) {
	for table, want := range map[string]string{
		curveHeading:                   "a heading and rows",
		curveHeading + "a,b,1,1\n":     "wrong number of fields",
		curveHeading + "a,b,0,1,1\n":   `row 2: "0" is not a number of workers`,
		curveHeading + "a,b,1,0,1\n":   "not the length of an op",
		curveHeading + "a,b,1,1,NaN\n": "not an efficiency",
		"ns\nvarflow\n":                "no column",
		"ns,chain\nvarflow,0\n":        "not the time of an op",
	} {
		if _, err := drawTable([]byte(table), "svg"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", table, err)
		}
	}
	if _, err := drawTable(storedCurves(t), "doc"); err == nil {
		t.Error("an unknown format is drawn")
	}
}

func FuzzDrawTable(f *testing.F) {
	f.Add([]byte(curveHeading + "fft,varflow,2,125,0.5\nfft,varflow,2,250,0.7\n"))
	f.Add([]byte("ns,chain,METG\nvarflow,50,none\n"))
	f.Fuzz(func(t *testing.T, table []byte) {
		if svg, err := drawTable(table, "svg"); err == nil && len(texts(t, svg)) == 0 {
			t.Error("the picture says nothing")
		}
	})
}
