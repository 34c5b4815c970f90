//go:build unix

package supervise

import (
	"os"
	"slices"
	"syscall"
)

// Some wrappers, such as timeout, leave the ranks' process group for one of their own. Whoever has started such a group
// usually passes signals on to it, and many programs die of a second one. So the launcher asks a group to stop only in the
// place of a parent that has died, but it waits for all groups, and kills them. One that has left the launcher's session,
// as a daemon does, is left alone.

// processEntry is a process, as the system lists it.
type processEntry struct{ id, parent, group, session int }

// strayGroup is a process group that the job's processes have made.
type strayGroup struct{ asked bool }

// members returns the job's live processes other than the reaper, by their ids. It remembers the stray groups, whose parents
// may die of the next signal. It is called only while a job ends, so their numbers have no time to be reused.
func (g *processGroup) members() map[int]processEntry {
	all := liveProcesses()
	for {
		members := map[int]processEntry{}
		for _, p := range all {
			if p.id != g.id() && (p.group == g.id() || g.strays[p.group] != nil) {
				members[p.id] = p
			}
		}
		known := len(g.strays)
		for _, p := range all {
			_, hasMemberAsParent := members[p.parent]
			if (hasMemberAsParent || g.isRank(p)) && g.isNewStray(p) {
				g.strays[p.group] = &strayGroup{asked: g.isRank(p)} // A rank gets its signals from signal.
			}
		}
		if len(g.strays) == known {
			return members
		}
	}
}

// isRank does not go by the parent alone, since a launcher that a script has started with exec has that script's children.
func (g *processGroup) isRank(p processEntry) bool {
	return p.parent == os.Getpid() && slices.ContainsFunc(g.ranks, func(rank *os.Process) bool { return rank.Pid == p.id })
}

func (g *processGroup) isNewStray(p processEntry) bool {
	return p.session == g.session && p.group != g.id() && p.group != g.launcherGroup && g.strays[p.group] == nil
}

// tend asks each stray group to stop whose parent has died, once. It tells whether any of the job's processes is left.
func (g *processGroup) tend(s syscall.Signal) (busy bool) {
	members := g.members()
	for _, p := range members {
		stray := g.strays[p.group]
		leader, hasLeader := members[p.group]
		_, hasParent := members[leader.parent]
		if stray == nil || stray.asked || hasParent {
			continue
		}
		stray.asked = true
		if hasLeader {
			_ = syscall.Kill(leader.id, s)
		} else {
			_ = syscall.Kill(-p.group, s)
		}
	}
	return len(members) > 0
}

func (g *processGroup) killStrays() {
	for _, p := range g.members() {
		if g.strays[p.group] != nil {
			_ = syscall.Kill(-p.group, syscall.SIGKILL)
		}
	}
}
