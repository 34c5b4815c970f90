package trace

import (
	"slices"
	"strings"
	"unicode"
)

// Graphviz rejects a string of more than 16,384 bytes, cannot lay out nodes that are 65,535 points wide, and crashes on
// a label of 32,768 lines. These limits keep a label well below all three, even if each character takes five bytes.
const (
	lineLength = 100
	nameLines  = 4
	causeLines = 16
)

// fit wraps text, and leaves out the middle if it has too many lines. The end stays, because that is where a wrapped
// error has its first cause, and a label its outcome.
func fit(text string, maxLines int) string {
	var lines []string
	for paragraph := range strings.SplitSeq(text, "\n") {
		lines = appendWrapped(lines, []rune(paragraph))
	}
	if len(lines) > maxLines {
		lines = slices.Replace(lines, maxLines/2, len(lines)-maxLines/2, "...")
	}
	return strings.Join(lines, "\n")
}

// appendWrapped breaks a line after a space, if there is one in its second half.
func appendWrapped(lines []string, text []rune) []string {
	for len(text) > lineLength {
		end := lineLength
		for i := lineLength; i > lineLength/2; i-- {
			if text[i-1] == ' ' {
				end = i
				break
			}
		}
		lines, text = append(lines, string(text[:end])), text[end:]
	}
	return append(lines, string(text))
}

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "&", "&amp;")

// quote makes text a DOT string. gonum would pass on, as it is, a text that looks quoted or like HTML.
func quote(text string) string { return `"` + escapes.Replace(strings.Map(drawable, text)) + `"` }

// drawable replaces invalid UTF-8, and the characters that Graphviz would copy into an SVG file although XML forbids them.
func drawable(r rune) rune {
	if r == unicode.ReplacementChar || r == 0xFFFE || r == 0xFFFF || (r != '\n' && unicode.IsControl(r)) {
		return '?'
	}
	return r
}
