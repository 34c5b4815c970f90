package status_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/varflow/varflow/collective"
	"github.com/varflow/varflow/collective/local"
	"github.com/varflow/varflow/engine"
	"github.com/varflow/varflow/internal/comm/statuspost"
	"github.com/varflow/varflow/kvstore"
	"github.com/varflow/varflow/status"
	"github.com/varflow/varflow/status/live"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheHandler(t *testing.T) {
	e := newEngine(t, engine.Config{})
	response := httptest.NewRecorder()
	status.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/debug/varflow", nil))
	assert.Equal(t, "application/json", response.Header().Get("Content-Type"))
	var p live.Process
	require.NoError(t, json.Unmarshal(response.Body.Bytes(), &p))
	assert.Equal(t, []int{1, os.Getpid()}, []int{p.Version, p.PID})
	assert.Equal(t, []live.Status{e.Status()}, p.Statuses)
	require.NoError(t, e.Close(t.Context()))

	response = httptest.NewRecorder()
	status.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/", nil))
	assert.Equal(t, http.StatusMethodNotAllowed, response.Code)
}

func TestTheJSONOfVersion1(t *testing.T) {
	at := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	golden, err := os.ReadFile("testdata/v1.json")
	require.NoError(t, err)
	text, err := json.Marshal(live.Process{Version: 1, Host: "node1", PID: 42, Time: at, Statuses: []live.Status{{
		Kind: live.KindSession, ID: 3, EngineID: 1, State: live.StateFailed, Error: "lost", Rank: 2, Size: 4, View: 5, Step: new(0),
		Pending: 6, Ended: 7, Failed: 1, MoreWaits: 8, CameLast: 2, Stragglers: []live.Straggler{{Rank: 3, CameLast: 4}},
		Waits: []live.Wait{{Name: "grad w", Phase: live.PhaseWaiting, Site: "train.go:9", Since: at, Ranks: only(3)}},
	}}})
	require.NoError(t, err)
	assert.JSONEq(t, string(golden), string(text))
}

func TestWhatIsDroppedIsCollectedAndLeavesNoPost(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("VARFLOW_STATUS_DIR", dir)
	t.Setenv("VARFLOW_SECRET", "")
	e := newEngine(t, engine.Config{})
	store, err := kvstore.New(t.Context(), e, kvstore.Config{})
	require.NoError(t, err)
	group := collective.New(local.New(1)[0])
	require.NoError(t, e.Close(t.Context()))
	require.Len(t, status.Read().Statuses, 2)
	assert.Equal(t, []any{-1, live.StateOpen, e.Status().ID}, []any{store.Status().Rank, store.Status().State, store.Status().EngineID})
	posts, _, err := statuspost.ReadPosts(dir)
	require.NoError(t, err)
	require.Len(t, posts, 1)
	runtime.KeepAlive(store)
	runtime.KeepAlive(group)

	require.Eventually(t, func() bool {
		runtime.GC()
		files, err := os.ReadDir(dir)
		return err == nil && len(files) == 0
	}, time.Minute, time.Millisecond)
	assert.Empty(t, status.Read().Statuses)
}

// BenchmarkNewEngine shows what the set of open things adds to, since every engine enters and leaves it.
func BenchmarkNewEngine(b *testing.B) {
	for b.Loop() {
		e, err := engine.New(engine.Config{Workers: 1})
		require.NoError(b, err)
		require.NoError(b, e.Close(b.Context()))
	}
}
