package status

import (
	"encoding/json"
	"net/http"

	"github.com/varflow/varflow/internal/comm/liveset"
	"github.com/varflow/varflow/status/live"
)

// Read returns the status of all that is open in this process. It waits for no op and no other rank.
func Read() live.Process { return liveset.Read() }

// Handler serves what [Read] returns as JSON, at whichever path it is given, such as /debug/varflow.
//
// Like net/http/pprof it asks for no secret, so serve it only to those who may see the names of the program's ops.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "a status can only be read", http.StatusMethodNotAllowed)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(Read()) // It fails only if the client has gone.
	})
}
