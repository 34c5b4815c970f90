package supervise

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/varflow/varflow/internal/comm/statuspost"
)

// statusFolder returns "" unless the ranks are to answer varflow status. It is absolute, since a rank may change its working
// folder.
func (j *Job) statusFolder() (string, error) {
	dir, err := statuspost.Folder(cmp.Or(j.StatusFolder, os.Getenv(statuspost.Variable)))
	if err != nil {
		return "", fmt.Errorf("--status-dir (%s): %w", statuspost.Variable, err)
	}
	return dir, nil
}

// prepareStatus follows the choice of the attempt's secret. varflow status needs that, so the folder gets it unless it is the
// user's own.
func (s *supervisor) prepareStatus() error {
	dir, err := s.job.statusFolder()
	if dir == "" {
		s.env = slices.DeleteFunc(s.env, func(entry string) bool { return strings.HasPrefix(entry, statuspost.Variable+"=") })
		return err
	}
	s.env = append(s.env, statuspost.Variable+"="+dir)
	var secret string
	for _, entry := range slices.Backward(s.env) {
		if value, ok := strings.CutPrefix(entry, secretVariable+"="); ok {
			secret = value
			break
		}
	}
	if secret == os.Getenv(secretVariable) {
		err = os.MkdirAll(dir, 0o700)
	} else {
		err = statuspost.KeepSecret(dir, secret)
	}
	if err != nil {
		return fmt.Errorf("cannot use the folder of --status-dir (%s): %w", statuspost.Variable, err)
	}
	return nil
}
