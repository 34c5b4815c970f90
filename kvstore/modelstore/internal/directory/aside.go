package directory

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Rewind sets aside every entry of a later iteration than to, and returns their new paths.
func Rewind(dir string, to Entry) (abandoned []string, err error) {
	defer lockFolder(dir)()
	entries, err := listLocked(dir)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(entries, to) {
		return nil, fmt.Errorf("%s has been removed meanwhile", to.Path(dir))
	}
	later := slices.DeleteFunc(entries, func(e Entry) bool { return e.Iteration <= to.Iteration })
	// The newest goes last. So after a kill the latest checkpoint is the one that it was, and never one in between.
	slices.Reverse(later)
	if abandoned, err = setAsideLocked(dir, "abandoned", later); err != nil {
		return abandoned, err
	}
	return abandoned, syncFolder(dir)
}

// setAsideLocked puts "REASON-K-" before the names of the entries, with a K that no file has, and returns the new paths.
// Shards stay where they are, so a file that has been set aside still loads.
func setAsideLocked(dir, reason string, entries []Entry) (paths []string, err error) {
	names, err := readNames(dir)
	if err != nil {
		return nil, err
	}
	taken := map[string]bool{}
	for _, name := range names {
		if rest, ok := strings.CutPrefix(name, reason+"-"); ok {
			number, _, _ := strings.Cut(rest, "-")
			taken[number] = true
		}
	}
	k := 1
	for taken[strconv.Itoa(k)] {
		k++
	}
	for _, e := range entries {
		name := fmt.Sprintf("%s-%d-%s", reason, k, e.Name)
		if err := rename(dir, e.Name, name); err != nil {
			return paths, err
		}
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths, nil
}
