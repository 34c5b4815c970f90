//go:build unix

package supervise

import "os"

// processEntry is a process, as the system lists it.
type processEntry struct{ id, parent, group, session int }

// members returns the job's live processes other than the reaper.
//
// A wrapper such as timeout puts itself in a process group of its own. Such a group is adopted for good when it is first
// seen, since its parent may die of the next signal. A process that has left the session, as a daemon does, is left alone.
func (g *processGroup) members() []processEntry {
	all := liveProcesses()
	for {
		var members []processEntry
		isMember := map[int]bool{os.Getpid(): true} // the launcher starts nothing but ranks
		for _, p := range all {
			if g.has(p) && p.id != g.id() {
				members, isMember[p.id] = append(members, p), true
			}
		}
		known := len(g.adopted)
		for _, p := range all {
			if isMember[p.parent] && p.session == g.session && p.group != g.id() && p.group != g.launcherGroup {
				g.adopted[p.group] = true
			}
		}
		if len(g.adopted) == known {
			return members
		}
	}
}

func (g *processGroup) has(p processEntry) bool {
	return p.group == g.id() || (g.adopted[p.group] && p.session == g.session)
}

// isBusy tells whether anything that the ranks have started is still running.
func (g *processGroup) isBusy() bool { return len(g.members()) > 0 }
