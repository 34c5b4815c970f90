package dep

import (
	"slices"
	"weak"
)

// shortReaders is the room for readers that a variable may keep for ever.
const shortReaders = 16

func (g *Graph) addReader(v *Var, h Handle) {
	if len(v.readers) == cap(v.readers) {
		g.makeRoomForReader(v)
	}
	v.readers = append(v.readers, h)
}

// makeRoomForReader drops the readers that have ended, so a variable that is only ever read does not grow. It leaves at
// least half the slice empty, so the cost for each reader is constant.
func (g *Graph) makeRoomForReader(v *Var) {
	g.dropEndedReaders(v)
	room := cap(v.readers)
	if 2*len(v.readers) < room {
		return
	}
	v.readers = append(make([]Handle, 0, max(4, 2*room)), v.readers...)
	if room <= shortReaders && cap(v.readers) > shortReaders {
		g.noteMuchRead(v)
	}
}

func (g *Graph) dropEndedReaders(v *Var) {
	if len(v.readers) >= g.KeepReaders {
		v.readers = slices.DeleteFunc(v.readers, func(h Handle) bool { return g.Pending(h) == nil })
	}
}

// noteMuchRead remembers a variable whose list of readers has grown long, for trimReaders.
func (g *Graph) noteMuchRead(v *Var) {
	if len(g.muchRead) == cap(g.muchRead) {
		g.muchRead = slices.DeleteFunc(g.muchRead, func(p weak.Pointer[Var]) bool { return p.Value() == nil })
		g.muchRead = slices.Grow(g.muchRead, len(g.muchRead))
	}
	g.muchRead = append(g.muchRead, weak.Make(v))
}

// trimReaders shrinks the long lists of readers to what they hold.
func (g *Graph) trimReaders() {
	var stillLong []weak.Pointer[Var]
	for _, p := range g.muchRead {
		v := p.Value()
		if v == nil || !g.Owns(v) {
			continue
		}
		g.dropEndedReaders(v)
		v.readers = append(make([]Handle, 0, len(v.readers)), v.readers...)
		if cap(v.readers) > shortReaders {
			stillLong = append(stillLong, p)
		}
	}
	g.muchRead = stillLong
}
