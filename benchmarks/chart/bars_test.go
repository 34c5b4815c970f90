package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBars(t *testing.T) {
	table, picture := filepath.Join(t.TempDir(), "t.csv"), filepath.Join(t.TempDir(), "t.svg")
	if err := os.WriteFile(table, []byte("ns,chain,\"METG, µs\"\nvarflow,50,none\na<b,500,1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := drawFile(table, picture); err != nil {
		t.Fatal(err)
	}
	svg, err := os.ReadFile(picture)
	if text := string(svg); err != nil || !strings.Contains(text, "a&lt;b") || !strings.Contains(text, "chain") || strings.Contains(text, "METG") {
		t.Fatalf("%v: %s", err, svg)
	}
}
