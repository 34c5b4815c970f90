package printable

import (
	"strconv"
	"strings"
)

// Line keeps text, such as an error's, to one line that cannot speak to a terminal. Unlike [Name], it escapes only what
// cannot be printed, and so leaves quotation marks as they are.
func Line(text string) string {
	var line strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			line.WriteRune(r)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return line.String()
}

const gap = " [...] "

// Shorten leaves out the middle of a text that has more than maxBytes, and splits no character. The end stays, because that
// is where a wrapped error has its cause.
func Shorten(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return text
	}
	if maxBytes < len(gap) {
		return strings.ToValidUTF8(text[:max(maxBytes, 0)], "")
	}
	half := (maxBytes - len(gap)) / 2
	return strings.ToValidUTF8(text[:half]+gap+text[len(text)-half:], "")
}
