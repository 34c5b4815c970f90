package spintest

import (
	"regexp"
	"strings"
)

// Report is what a verifier prints. Its exit status says nothing about what it found.
type Report string

// Violation returns the property or the LTL formula that failed, or spin's own words for another error. It is empty if
// there was none.
func (r Report) Violation() string {
	violation := r.find(`pan:\d+: (?:assertion violated )?(.*) \(at depth`)
	if violation == "acceptance cycle" {
		return r.find(`never claim\s+\+ \((\w+)\)`)
	}
	return violation
}

// exhaustive tells whether the search saw every state, and found no error.
func (r Report) exhaustive() bool {
	truncation := r.find(`(Search not completed|max search depth too small|MEMLIM bound|out of memory)`)
	return truncation == "" && r.find(`errors: (\d+)`) == "0"
}

func (r Report) milestones() (names []string) {
	for line := range strings.Lines(string(r)) {
		if name, ok := strings.CutPrefix(line, "reached "); ok {
			names = append(names, strings.TrimSpace(name))
		}
	}
	return names
}

// find returns the group of the first match of a pattern, or an empty string.
func (r Report) find(pattern string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(string(r)); match != nil {
		return match[1]
	}
	return ""
}
