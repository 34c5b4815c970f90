package printable

import "strconv"

// Name quotes a name that would break a table, or speak to a terminal. It leaves any other as it is.
func Name(name string) string {
	if quoted := strconv.Quote(name); name == "" || quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}
