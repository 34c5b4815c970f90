//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/internal/launch/jobfolder"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
)

// scriptPrelude has the commands of scripted ranks, which keep in step with each other and with the test through files.
const scriptPrelude = `
tell() { "$SELF" tell "$1"; }
post() { : >"$EVENTS/$1"; }
await() { until [ -e "$EVENTS/$1" ]; do sleep 0.01; done; }
idle() { await never; }
die() { echo $$ >"$EVENTS/dying"; mv "$EVENTS/dying" "$EVENTS/death$VARFLOW_RANK"; exit "$1"; }
outlive() { await "death$1"; while kill -0 "$(cat "$EVENTS/death$1")" 2>/dev/null; do sleep 0.01; done; }
`

// These are for what has no event to wait on.
const (
	patience   = time.Minute
	pollPeriod = 5 * time.Millisecond
)

type scriptedJob struct {
	*ranktest.Process
	events, temporary string
}

// startScripted takes the branches of a shell's case on "rank/restarts". The program is a file, because the launcher prints
// its command line, where a test would find every word that it waits for.
func startScripted(t *testing.T, flags, branches string, env ...string) scriptedJob {
	events, temporary := t.TempDir(), t.TempDir()
	script := filepath.Join(events, "script")
	text := scriptPrelude + `case "$VARFLOW_RANK/$VARFLOW_RESTARTS" in ` + branches + "\nesac"
	require.NoError(t, os.WriteFile(script, []byte(text), 0o600))
	env = slices.Concat([]string{"SELF=" + ranktest.Self(t), "EVENTS=" + events, "TMPDIR=" + temporary}, env)
	return scriptedJob{varflow(t, env, append(strings.Fields("run "+flags), "sh", script)...), events, temporary}
}

func (j scriptedJob) post(t *testing.T, event string) {
	require.NoError(t, os.WriteFile(filepath.Join(j.events, event), nil, 0o600))
}

func TestHowAnElasticJobEnds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags, script string
		status        int
		want, not     string
	}{
		"a program that tells nothing": {
			script: `*) ;;`, want: `^varflow: to add a process[^\n]*\n$`,
		},
		"only the dead are replaced": {
			flags: "--max-restarts 5",
			script: `0/0) trap 'echo signalled' TERM; await end; tell Finished;; 1/0) kill -KILL $$;; 1/1) exit 3;;
				1/2) [ "$VARFLOW_MIN_RANKS of $VARFLOW_SIZE" = "1 of 2" ] && post end;;`,
			want: `rank 1 failed: signal: killed; replaced it, restart 1 of 5\n.*exit status 3; replaced it, restart 2 of 5\n$`,
			not:  "signalled|restart 3",
		},
		"the rest finish after a loss": {
			script: `0/0) die 7;; 1/0) outlive 0; tell Finished;;`, want: "rank 0 failed: exit status 7; it is not replaced",
		},
		"the rest leave after a loss": {
			flags: "--max-restarts 1", script: `0/0) exit 5;; 0/1) die 7;; 1/0) outlive 0;;`, status: 7,
			want: "not finished, since rank 0 failed: exit status 7; rank 0 failed first: exit status 5\n$",
		},
		"a failure after the finish": {
			flags: "--max-restarts 5 --grace 0", status: 9,
			script: `0/0) await told; tell Finished; die 9;; 1/0) tell Finished; post told; outlive 0; sleep 0.3; echo written;;`,
			want:   `written\nvarflow: the job has finished, but then rank 0 failed: exit status 9\n$`, not: "replaced",
		},
		"a replacement that is too late": {
			flags: "--max-restarts 5 --grace 1m", script: `0/0) exit 5;; 0/1) tell TooLate; die 1;; 1/0) outlive 0; tell Finished;;`,
			not: "restart 2|earlier",
		},
		"a process that never joins": {
			flags: "--grace 0", script: `0/0) tell Finished;; 1/0) idle;;`, want: "have not joined it are stopped",
		},
		"a job that had finished before": {
			flags: "--max-restarts 5", script: `*) tell TooLate; exit 4;;`, status: 4, want: "finished earlier", not: "replaced",
		},
		"latecomers that take it well": {
			script: `*) tell TooLate;;`, want: "finished earlier",
		},
		"a job that others have finished": {
			flags: "--max-restarts 1", want: "by other processes",
			script: `0/0) exit 5;; 0/1) post replaced; tell TooLate; exit 4;; 1/0) await replaced; tell TooLate; exit 4;;`,
		},
		"ranks that have been left out": {
			script: `*) tell Working; tell TooLate; exit 4;;`, want: "by other processes",
		},
		"a hopeless job": {
			flags: "--max-restarts 5 --grace 0.3", status: 6,
			script: `0/0) await ready; exit 5;; 0/1) trap '' TERM; tell Hopeless; exit 6;;
				1/0) trap 'echo stopped; exit' TERM; post ready; idle;;`,
			want: "(?s)stopped\n.*cannot go on, and rank 0 failed: exit status 6; rank 0 failed first: exit status 5\n$",
			not:  "restart 2",
		},
		"a hopeless process that hangs": {
			flags: "--grace 0", script: `0/0) tell Hopeless; idle;; 1/0) idle;;`, status: 1, want: "rank 0 has found that",
		},
		"too few": {
			flags: "--grace 0.5", status: 7,
			script: `0/0) exit 7;; 1/0) trap 'echo saved; exit' TERM; tell TooFew; idle;;`,
			want:   `(?s)too few ranks for 500ms.*saved\n.*rank 0 failed: exit status 7\n$`,
		},
		"too few, with no death": {
			flags: "--grace 0", script: `0/0) ;; 1/0) tell TooFew; sleep 0.3; tell Finished;;`, not: "too few",
		},
		"a rescue": {
			flags:  "--grace 1m",
			script: `0/0) die 7;; 1/0) outlive 0; tell TooFew; sleep 0.3; tell Working; tell Finished;;`, not: "too few",
		},
		"too few, until the program gives up": {
			flags: "--grace 1m", script: `0/0) die 7;; 1/0) outlive 0; sleep 0.1; tell TooFew; exit 1;;`, status: 7,
		},
	} {
		// The jobs mostly wait, so all of them start before the first is checked.
		job := startScripted(t, "-n 2 --min-ranks 1 "+c.flags, c.script)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, status := job.Finish()
			require.Equal(t, c.status, status, output)
			require.Regexp(t, c.want, output)
			if c.not != "" {
				require.NotRegexp(t, c.not, output)
			}
			requireEmpty(t, job.temporary)
		})
	}
}

func requireEmpty(t *testing.T, folder string) {
	left, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestNothingIsReplacedOnceTheJobIsAskedToStop(t *testing.T) {
	t.Parallel()
	job := startScripted(t, "-n 1 --min-ranks 1 --max-restarts 5", `*) trap 'exit 1' TERM; echo ready; idle;;`)
	job.Expect("[0] ready")
	require.NoError(t, job.Signal(syscall.SIGTERM))
	output, status := job.Finish()
	require.Equal(t, 143, status)
	require.NotContains(t, output, "replaced")
}

func TestAProgramThatHasVanishedIsNotReplaced(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "program")
	require.NoError(t, os.Symlink("/bin/sh", program))
	output, status := varflow(t, nil, "run", "-n", "1", "--min-ranks", "1", "--max-restarts", "1",
		program, "-c", `rm "$0"; exit 7`, program).Finish()
	require.Equal(t, 7, status)
	require.Contains(t, output, "it cannot be replaced: ")
}

func TestTheReaperRemovesTheJobsFolder(t *testing.T) {
	t.Parallel()
	job := startScripted(t, "-n 1 --min-ranks 1", `*) echo "in $VARFLOW_RENDEZVOUS $VARFLOW_SECRET"; idle;;`)
	var folder, secret string
	_, err := fmt.Sscanf(job.Expect("[0] in"), "[0] in %s %s", &folder, &secret)
	require.NoError(t, err)
	info, err := os.Stat(folder)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o700), info.Mode().Perm())
	require.Equal(t, must(jobfolder.Secret(folder)), secret)

	require.NoError(t, job.Kill())
	require.Eventually(t, func() bool { return len(must(os.ReadDir(job.temporary))) == 0 }, patience, pollPeriod)
}

func TestTheUsersRendezvousAndSecretAreKept(t *testing.T) {
	t.Parallel()
	run := func(env ...string) (output string, status int) {
		return startScripted(t, "-n 1 --min-ranks 1", `*) echo "$VARFLOW_RENDEZVOUS $VARFLOW_SECRET";;`, env...).Finish()
	}
	folder := filepath.Join(t.TempDir(), "my job")
	output, _ := run("VARFLOW_RENDEZVOUS=" + must(filepath.Rel(must(filepath.EvalSymlinks(must(os.Getwd()))), folder)))
	require.Regexp(t, `^varflow: to add a process, run: VARFLOW_RENDEZVOUS='/\S*/my job' sh \S+\n\[0\] /\S*/my job `, output)
	require.FileExists(t, filepath.Join(folder, "secret"))

	const server = "other://me:hunter2@localhost/job"
	output, _ = run("VARFLOW_RENDEZVOUS="+server, "VARFLOW_SECRET=sesame")
	require.Regexp(t, `same VARFLOW_SECRET and run: VARFLOW_RENDEZVOUS=other://me:xxxxx@localhost/job sh \S+\n\[0\] `+
		regexp.QuoteMeta(server)+" sesame\n$", output)
	output, _ = run("VARFLOW_RENDEZVOUS=" + server)
	require.Regexp(t, `VARFLOW_SECRET must be set both for the launcher.*\n.*/job \w{20,}\n$`, output)

	for _, bad := range []string{"localhost:2379", filepath.Join(folder, "secret")} {
		output, status := run("VARFLOW_RENDEZVOUS=" + bad)
		require.Equal(t, 1, status)
		require.Regexp(t, `^varflow: [^\n]*VARFLOW_RENDEZVOUS: [^\n]*\n$`, output)
	}
}
