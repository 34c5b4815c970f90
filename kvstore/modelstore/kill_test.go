package modelstore_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/testsupport/ranktest"
	"github.com/varflow/varflow/kvstore/modelstore"
	"github.com/varflow/varflow/kvstore/modelstore/internal/directory"
	"github.com/varflow/varflow/tensor"
)

// These tests run the test binary again, as processes that work on one folder and die or stop at a chosen change to it.

// roles are what such a process can do.
var roles = map[string]func(ctx context.Context, dir string) error{
	"Save": func(_ context.Context, dir string) error {
		_, err := modelstore.Save(dir, whole(3), 2)
		return err
	},
	"Folder.Save": func(ctx context.Context, dir string) error { return saveAsOp(ctx, dir, whole(3)) },
	"a large Folder.Save": func(ctx context.Context, dir string) error {
		return saveAsOp(ctx, dir, &modelstore.Checkpoint{Iteration: 2, Tensors: model{"w": tensor.New[float32](1 << 18)}})
	},
	"a sharded save": func(_ context.Context, dir string) error {
		return job(dir, threeRanks, func(ctx context.Context, m member) { m.Save(ctx, m.part(3)) })
	},
	"Rewind": func(_ context.Context, dir string) error {
		_, err := modelstore.Rewind(dir, 0)
		return err
	},
	"Latest": func(_ context.Context, dir string) error {
		_, _, err := modelstore.Latest(dir)
		return err
	},
	"one rank": func(ctx context.Context, dir string) error {
		g := must(collective.Init(ctx, collective.Config{}))
		m := must(join(ctx, g, dir, 2, threeRanks))
		return errors.Join(m.save(ctx, 3), m.Close(ctx), m.e.Close(ctx), g.Close())
	},
}

func saveAsOp(ctx context.Context, dir string, c *modelstore.Checkpoint) error {
	e := must(engine.New(engine.Config{}))
	must(modelstore.NewFolder(ctx, e, dir, modelstore.FolderConfig{Keep: 2})).Save(ctx, c)
	return e.WaitAll(ctx)
}

const (
	dirVariable    = "TEST_DIR"
	stopAtVariable = "TEST_STOP_AT_CHANGE"
)

// playRole does not return. At the chosen change it waits to be killed, or for its standard input to be closed.
func playRole(role string) {
	changesLeft, _ := strconv.Atoi(os.Getenv(stopAtVariable))
	var mu sync.Mutex
	directory.AfterChange = func() {
		mu.Lock()
		defer mu.Unlock()
		if changesLeft--; changesLeft == 0 {
			fmt.Println("state: stopped")
			_, _ = os.Stdin.Read([]byte{0})
		}
	}
	err := roles[role](context.Background(), os.Getenv(dirVariable))
	fmt.Printf("state: ended, lost a rank %t: %v\n", errors.Is(err, collective.ErrRankLost), err)
	os.Exit(0)
}

const endedWell = "state: ended, lost a rank false: <nil>"

// startRole starts a process that stops after its n-th change, or never if n is 0.
func startRole(t *testing.T, role, dir string, n int, env ...string) *ranktest.Process {
	env = append(env, dirVariable+"="+dir, fmt.Sprint(stopAtVariable, "=", n))
	return ranktest.Start(t, role, env, ranktest.Self(t))
}

// killIfItStops returns false if the process has had fewer changes to make.
func killIfItStops(t *testing.T, p *ranktest.Process) (killed bool) {
	t.Helper()
	defer p.Finish()
	if state := p.Expect("state:"); state != "state: stopped" {
		require.Equal(t, endedWell, state)
		return false
	}
	require.NoError(t, p.Kill())
	return true
}

// requireWholeCheckpoints checks every file that has a checkpoint's name, set aside or not, and returns the iterations of
// those that are not.
func requireWholeCheckpoints(t *testing.T, dir string) (iterations []int) {
	t.Helper()
	for _, path := range must(filepath.Glob(filepath.Join(dir, "*.safetensors"))) {
		c, err := modelstore.Load(path)
		require.NoError(t, err)
		requireSame(t, whole(c.Iteration), c)
		if strings.HasPrefix(filepath.Base(path), "checkpoint-") {
			iterations = append(iterations, c.Iteration)
		}
	}
	return iterations
}

// requireSavedOrNot is for a folder that had 1 and 2 before a save of 3 with keep 2. It also wants the next save to
// leave nothing of them behind.
func requireSavedOrNot(t *testing.T, dir string) (saved bool) {
	t.Helper()
	iterations := requireWholeCheckpoints(t, dir)
	require.Contains(t, [][]int{{1, 2}, {1, 2, 3}, {2, 3}}, iterations)
	save(t, dir, 4, 1)
	requireOnly(t, dir, 4)
	return slices.Contains(iterations, 3)
}

// atEachChange calls try with 1, 2 and so on, until its process has had too few changes to make to be killed.
func atEachChange(t *testing.T, try func(n int) (killed bool)) {
	t.Helper()
	require.True(t, try(1))
	for n := 2; try(n); {
		n++
	}
}

func TestAKillAtAnyPointOfASaveLosesNothing(t *testing.T) {
	for _, role := range []string{"Save", "Folder.Save", "a sharded save"} {
		t.Run(role, func(t *testing.T) {
			var outcomes []bool
			atEachChange(t, func(n int) bool {
				dir := t.TempDir()
				saveSharded(t, dir, 1, 2)
				killed := killIfItStops(t, startRole(t, role, dir, n))
				outcomes = append(outcomes, requireSavedOrNot(t, dir))
				return killed
			})
			require.Equal(t, []bool{false, true}, slices.Compact(outcomes))
		})
	}
}

func TestAKillWhileAShardedCheckpointIsReplacedLeavesOneAndItsShardsAlone(t *testing.T) {
	atEachChange(t, func(n int) bool {
		dir := t.TempDir()
		saveSharded(t, dir, 3)
		killed := killIfItStops(t, startRole(t, "a sharded save", dir, n))
		save(t, dir, 0, 0) // which sweeps
		requireLatest(t, dir, whole(3))
		require.Len(t, namesIn(dir), 3)
		return killed
	})
}

// stopAmidShards starts a sharded save of iteration 3, which stops once it has made the files of all shards.
func stopAmidShards(t *testing.T, dir string) *ranktest.Process {
	p := startRole(t, "a sharded save", dir, 6)
	p.Expect("state: stopped")
	require.FileExists(t, shardOf(dir, 3, 2))
	require.NoFileExists(t, filepath.Join(dir, nameOf(3)))
	return p
}

func TestAKillAtAnyPointOfASweepLosesNothing(t *testing.T) {
	atEachChange(t, func(n int) bool {
		dir := t.TempDir()
		saveSharded(t, dir, 1, 2)
		earlier := stopAmidShards(t, dir)
		require.NoError(t, earlier.Kill())
		earlier.Finish()
		killed := killIfItStops(t, startRole(t, "Save", dir, n))
		requireSavedOrNot(t, dir)
		return killed
	})
}

func TestAKillAtAnyPointOfARewindLeavesNoLatestInBetween(t *testing.T) {
	var latest []int
	atEachChange(t, func(n int) bool {
		dir := t.TempDir()
		for iteration := range 4 {
			must(modelstore.Save(dir, whole(iteration), 0))
		}
		killed := killIfItStops(t, startRole(t, "Rewind", dir, n))
		latest = append(latest, slices.Max(requireWholeCheckpoints(t, dir)))

		must(modelstore.Rewind(dir, 0))
		require.Equal(t, []int{0}, requireWholeCheckpoints(t, dir))
		require.Len(t, namesIn(dir), 4)
		return killed
	})
	require.Equal(t, []int{3, 3, 0, 0}, latest)
}

func TestARankThatDiesInASaveLeavesTheLastGoodOneAndTheOthersLearnWhy(t *testing.T) {
	for _, backend := range []string{"tcp", "shm"} {
		if !collective.Available(backend) {
			continue
		}
		for _, victim := range []int{0, 2} {
			t.Run(fmt.Sprint(backend, " rank ", victim), func(t *testing.T) {
				atEachChange(t, func(n int) bool {
					dir, address := ranktest.MemoryDir(t), ranktest.FreeAddress(t)
					saveSharded(t, dir, 1, 2)
					start := func(rank, n int) *ranktest.Process {
						return startRole(t, "one rank", dir, n, ranktest.Place(rank, 3, address, "VARFLOW_BACKEND="+backend)...)
					}
					survivors := []*ranktest.Process{start(1, 0), start(2-victim, 0)}
					killed := killIfItStops(t, start(victim, n))

					want := endedWell
					if killed {
						want = fmt.Sprintf("lost a rank true: .*rank %d", victim)
					}
					for _, p := range survivors {
						require.Regexp(t, want, p.Succeed())
					}
					requireSavedOrNot(t, dir)
					return killed
				})
			})
		}
	}
}

func TestASaverLeavesTheUnfinishedFilesOfAnotherProcessAlone(t *testing.T) {
	dir := t.TempDir()
	other := stopAmidShards(t, dir)
	must(modelstore.Save(dir, whole(2), 1))
	require.NoError(t, other.Stdin.Close())
	require.Contains(t, other.Succeed(), endedWell)
	require.Equal(t, []int{2, 3}, requireWholeCheckpoints(t, dir))
}

func TestAFullDiskReachesWaitAllAndLosesNothing(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it limits the size of files with the shell's ulimit")
	}
	dir := t.TempDir()
	save(t, dir, 1, 0)
	save(t, dir, 2, 0)
	p := ranktest.Start(t, "a large Folder.Save", []string{dirVariable + "=" + dir}, "sh", "-c", `ulimit -f 100; exec "$0"`, ranktest.Self(t))
	require.Regexp(t, `saving .*checkpoint-00000002.safetensors: .*too large`, p.Succeed())
	requireOnly(t, dir, 1, 2)
	requireLatest(t, dir, sample(2))
}
