package horovod

import (
	"slices"

	"github.com/varflow/varflow/horovod/internal/match"
)

// book keeps this rank's calls in the order in which they were made, name by name, until they are decided.
// Their ops may get their turns in another order. The zero value is empty.
type book struct {
	pages     map[string]*page
	spares    match.Spares[page]
	undecided int // calls that have been made
	unoffered int // the same, less those offered or excused
}

type page struct {
	calls   []*call  // undecided, oldest first
	offered int      // how many of them the machine has a part for
	owed    []*call  // excused before they were made, decided or not, oldest first
	first   [1]*call // the usual memory of calls
}

func (b *book) page(name string) *page {
	p := b.pages[name]
	if p == nil {
		if b.pages == nil {
			b.pages = map[string]*page{}
		}
		p = b.spares.Get()
		p.calls = p.first[:0]
		b.pages[name] = p
	}
	return p
}

func (b *book) tidy(name string, p *page) {
	if len(p.calls)+len(p.owed) == 0 {
		delete(b.pages, name)
		b.spares.Put(p)
	}
}

// open returns the next call of a name. If the other ranks have given up on it, it is the one that they failed,
// so that a rank that comes late does not slip a step.
func (b *book) open(name string) *call {
	p := b.page(name)
	if len(p.owed) > 0 {
		c := shift(&p.owed)
		b.tidy(name, p)
		return c
	}
	c := &call{counted: true}
	p.calls = append(p.calls, c)
	b.undecided++
	b.unoffered++
	return c
}

// nextOffer returns the first call of a name that the machine lacks, if it has had its turn.
func (b *book) nextOffer(name string) *call {
	p := b.pages[name]
	if p == nil || p.offered == len(p.calls) || !p.calls[p.offered].ready {
		return nil
	}
	p.offered++
	b.unoffered--
	return p.calls[p.offered-1]
}

// excuse notes that the machine has put in a part for the next call of a name.
func (b *book) excuse(name string) {
	p := b.page(name)
	if p.offered < len(p.calls) {
		b.unoffered--
	} else {
		c := new(call)
		p.calls, p.owed = append(p.calls, c), append(p.owed, c)
	}
	p.offered++
}

// settle removes the oldest call of a name.
func (b *book) settle(name string) *call {
	p := b.pages[name]
	c := shift(&p.calls)
	if p.offered--; c.counted {
		b.undecided--
	}
	b.tidy(name, p)
	return c
}

// settleAll removes every undecided call. The calls that are owed stay, with their errors.
func (b *book) settleAll() (calls []*call) {
	for name, p := range b.pages {
		calls, p.calls, p.offered = append(calls, p.calls...), nil, 0
		b.tidy(name, p)
	}
	b.undecided, b.unoffered = 0, 0
	return calls
}

// forgetOwed lets the next call of each name be a new use.
func (b *book) forgetOwed() {
	for name, p := range b.pages {
		p.owed = nil
		b.tidy(name, p)
	}
}

func (b *book) owes(name string) bool { return b.pages[name] != nil && len(b.pages[name].owed) > 0 }

// names lists a few of the names with undecided calls.
func (b *book) names() (names []string) {
	for name, p := range b.pages {
		if slices.ContainsFunc(p.calls, func(c *call) bool { return c.counted }) {
			names = append(names, shownName(name))
		}
	}
	slices.Sort(names)
	return names[:min(len(names), namesInWarning)]
}

func shift(calls *[]*call) *call {
	c := (*calls)[0]
	(*calls)[0], *calls = nil, (*calls)[1:]
	return c
}
