package printable

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// listedRuns keeps a line short in a job of any size.
const listedRuns = 8

// Ranks names some ranks, as in "rank 3" or "ranks 0-3, 7, 8". They may be in any order, and come twice.
func Ranks(ranks []int) string {
	rest := slices.Compact(slices.Sorted(slices.Values(ranks)))
	switch len(rest) {
	case 0:
		return "no rank"
	case 1:
		return "rank " + strconv.Itoa(rest[0])
	}
	var runs []string
	for len(rest) > 0 && len(runs) < listedRuns {
		n := 1
		for n < len(rest) && rest[n] == rest[0]+n {
			n++
		}
		if n < 3 {
			runs, rest = append(runs, strconv.Itoa(rest[0])), rest[1:]
		} else {
			runs, rest = append(runs, fmt.Sprintf("%d-%d", rest[0], rest[n-1])), rest[n:]
		}
	}
	list := "ranks " + strings.Join(runs, ", ")
	if len(rest) > 0 {
		list += fmt.Sprintf(" and %d more", len(rest))
	}
	return list
}
