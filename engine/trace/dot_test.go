package trace_test

import (
	"bytes"
	"encoding/xml"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/engine/trace"
)

// draw has Graphviz make an SVG file of the trace, and returns the lines of text in each node.
func draw(t *testing.T, s *trace.Trace) (labels [][]string) {
	const variable = "VARFLOW_TEST_GRAPHVIZ"
	if _, err := exec.LookPath("dot"); err != nil {
		require.Empty(t, os.Getenv(variable), "%s is set, so the graph must be drawn: %v", variable, err)
		t.Skipf("drawing the graph needs Graphviz: %v", err)
	}
	var graph, complaints bytes.Buffer
	require.NoError(t, s.WriteDOT(&graph))
	cmd := exec.CommandContext(t.Context(), "dot", "-Tsvg")
	cmd.Stdin, cmd.Stderr = &graph, &complaints
	out, err := cmd.Output()
	require.NoError(t, err, complaints.String())
	require.NotRegexp(t, `(?m)^(Error|Warning)`, complaints.String())

	var svg struct {
		Parts []struct {
			Class string   `xml:"class,attr"`
			Lines []string `xml:"text"`
		} `xml:"g>g"`
	}
	require.NoError(t, xml.Unmarshal(out, &svg))
	for _, part := range svg.Parts {
		if part.Class == "node" {
			labels = append(labels, part.Lines)
		}
	}
	require.Len(t, labels, len(s.Events))
	return labels
}

// failuresSideBySide has an op that fails for each text, which is both its name and its error. They share a row of the
// drawing, where their widths add up.
func failuresSideBySide(texts ...string) *trace.Trace {
	s := &trace.Trace{Events: []engine.Event{{ID: 1, Name: "first"}}}
	last := engine.Event{Name: "last", Outcome: engine.Skipped}
	for _, text := range texts {
		id := uint64(len(s.Events) + 1)
		last.ID, last.After, last.Err = id+1, append(last.After, id), errors.New(text)
		s.Events = append(s.Events, engine.Event{ID: id, Name: text, After: []uint64{1}, Outcome: engine.Failed, Err: last.Err})
	}
	s.Events = append(s.Events, last)
	return s
}

func TestGraphvizAcceptsAnyNameAndError(t *testing.T) {
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	texts := []string{"", string(everyByte[11:]), "a\x00b", "\xed\xa0\x80", "\ufffe\uffff", "&#0;&#xD800;&x;", "]]>-->", `<<b>`, `end\`}
	for _, unit := range []string{"W", "word ", "&", `"`, `\`, "x\n", "é", "\xff"} {
		texts = append(texts, strings.Repeat(unit, 40_000))
	}
	draw(t, failuresSideBySide(texts...))
}

func TestGraphvizAcceptsManyWideErrors(t *testing.T) {
	draw(t, failuresSideBySide(slices.Repeat([]string{strings.Repeat("W", 100)}, 150)...))
}

func TestADrawingShowsTextAsItIs(t *testing.T) {
	const text = `<b>"a"</b> \N \l &amp; é`
	require.Contains(t, draw(t, failuresSideBySide(text)), []string{text + " (failed)", text})
}

func TestALongErrorKeepsItsStartAndItsEnd(t *testing.T) {
	s := failuresSideBySide("step: " + strings.Repeat("gradient, ", 2200) + "not finite")
	s.Events[1].Name = "step"
	labels := draw(t, s)
	lines := labels[slices.IndexFunc(labels, func(lines []string) bool { return lines[0] == "step (failed)" })]
	require.Len(t, lines, 18)
	require.Regexp(t, `^step: gradient, .*\.\.\..*not finite$`, strings.Join(lines[1:], ""))
}
