package supervise

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
)

// longestLine is where a line is broken, so that a rank cannot fill the launcher's memory.
const longestLine = 64 << 10

// source is one output of a rank, or the launcher's own messages.
type source struct {
	prefix string
	// redrawing says that the current line has had a carriage return. It is then a progress bar, which is passed on as it
	// comes. Any other line is held until it is whole.
	redrawing bool
}

// piece is some of a line.
type piece struct {
	from *source
	text []byte
	end  byte // '\n', '\r', or 0 if more may follow
	// continues says that some of the line has come before.
	continues bool
}

// copyLines copies a rank's output, each line after its rank.
func copyLines(to *sink, from io.Reader, rank int) {
	src := &source{prefix: fmt.Sprintf("[%d] ", rank)}
	scanner := bufio.NewScanner(from)
	scanner.Buffer(nil, longestLine)
	scanner.Split(src.split)
	for scanner.Scan() {
		to.write(src.piece(scanner.Bytes()))
	}
	if src.redrawing {
		to.write(src.piece([]byte{'\n'}))
	}
}

// split is a [bufio.SplitFunc] whose tokens keep their endings.
func (s *source) split(data []byte, atEOF bool) (advance int, token []byte, err error) {
	switch end := bytes.IndexAny(data, "\r\n"); {
	case end >= 0 && bytes.HasPrefix(data[end:], []byte("\r\n")):
		advance = end + 2
	case end >= 0:
		advance = end + 1
	case s.redrawing || atEOF || len(data) >= longestLine:
		advance = len(data)
	}
	if advance == 0 {
		return 0, nil, nil
	}
	return advance, data[:advance], nil
}

func (s *source) piece(token []byte) piece {
	p := piece{from: s, text: bytes.TrimRight(token, "\r\n"), continues: s.redrawing}
	switch last := token[len(token)-1]; {
	case last == '\r' || last == '\n':
		p.end = last
	case !s.redrawing:
		p.end = '\n' // the line is too long, or the last
	}
	s.redrawing = p.end != '\n'
	return p
}

// lineWriter lays the pieces of several sources out, so that no two share a line.
type lineWriter struct {
	owner    *source // of the line that is unfinished, or nil
	returned bool    // the cursor is back at the start of that line
}

func (w *lineWriter) append(out []byte, p piece) []byte {
	isBlankLine := p.end == '\n' && !p.continues
	if len(p.text) > 0 || isBlankLine {
		if w.owner != nil && w.owner != p.from {
			out = append(out, '\n')
		}
		if w.owner != p.from || w.returned {
			out = append(out, p.from.prefix...)
		}
		out = append(out, p.text...)
		w.owner, w.returned = p.from, false
	}
	if w.owner != p.from || p.end == 0 {
		return out
	}
	w.returned = p.end == '\r'
	if p.end == '\n' {
		w.owner = nil
	}
	return append(out, p.end)
}
