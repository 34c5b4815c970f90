package horovod

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// timelinePaths holds the files that the sessions of this process are writing.
var timelinePaths sync.Map

// reservePath returns the file of one session, such that no trace of a rank that has died is overwritten. view is that of an
// elastic job, or 0. What is added to base goes before its extension, as in t.view3.rank1.json. A view or an attempt comes
// first, so that t.rank*.json matches traces that belong together.
func reservePath(base string, view, rank int) string {
	extension := filepath.Ext(base)
	stem := strings.TrimSuffix(base, extension)
	if view > 1 {
		stem += fmt.Sprint(".view", view)
	}
	var ofRank string
	if rank > 0 {
		ofRank = fmt.Sprint(".rank", rank)
	}
	for n, ofSession := 2, ""; ; n, ofSession = n+1, fmt.Sprint(".", n) {
		end := ofRank + ofSession + extension
		if _, taken := timelinePaths.LoadOrStore(stem+end, true); !taken {
			setLastAttemptAside(stem, end)
			return stem + end
		}
	}
}

// setLastAttemptAside keeps the trace that shows why varflow run has restarted the job. The usual name goes to the new attempt.
func setLastAttemptAside(stem, end string) {
	restarts := os.Getenv("VARFLOW_RESTARTS")
	if info, err := os.Lstat(stem + end); err == nil && info.Mode().IsRegular() && restarts != "" && restarts != "0" {
		_ = os.Rename(stem+end, stem+".attempt"+restarts+end) // If the folder forbids this, the file is overwritten.
	}
}
