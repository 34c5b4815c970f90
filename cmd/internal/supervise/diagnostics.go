package supervise

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/varflow/varflow/internal/comm/flight"
	"github.com/varflow/varflow/internal/comm/statuspost"
	"github.com/varflow/varflow/internal/launch/setting"
)

// prepareDiagnostics gives the ranks their folders for statuses and flight records. It follows the choice of the attempt's secret.
func (s *supervisor) prepareDiagnostics() (err error) {
	if s.flightFolder, err = s.passFolder(flight.Variable, s.job.FlightFolder, 0o777); err != nil {
		return fmt.Errorf("cannot use the folder of --flight-dir (%s): %w", flight.Variable, err)
	}
	if err := s.prepareStatus(); err != nil {
		return fmt.Errorf("cannot use the folder of --status-dir (%s): %w", statuspost.Variable, err)
	}
	return nil
}

// passFolder makes the folder that a flag names, or else a variable, and puts it in the ranks' variable. It returns "" if there
// is to be none.
func (s *supervisor) passFolder(variable, flag string, mode os.FileMode) (string, error) {
	dir, err := setting.Folder(cmp.Or(flag, os.Getenv(variable)))
	s.env = slices.DeleteFunc(s.env, func(entry string) bool { return strings.HasPrefix(entry, variable+"=") })
	if dir == "" {
		return "", err
	}
	s.env = append(s.env, variable+"="+dir)
	return dir, os.MkdirAll(dir, mode)
}

// prepareStatus leaves the secret in the folder, since varflow status needs it, unless it is the user's own.
func (s *supervisor) prepareStatus() (err error) {
	if s.statusFolder, err = s.passFolder(statuspost.Variable, s.job.StatusFolder, 0o700); s.statusFolder == "" || err != nil {
		return err
	}
	statuspost.RemovePostsOfTheDead(s.statusFolder)
	if s.secret() == os.Getenv(secretVariable) {
		return nil
	}
	return statuspost.KeepSecret(s.statusFolder, s.secret())
}

// secret returns the one that the ranks get. The last entry of a variable counts.
func (s *supervisor) secret() string {
	for _, entry := range slices.Backward(s.env) {
		if value, ok := strings.CutPrefix(entry, secretVariable+"="); ok {
			return value
		}
	}
	return ""
}

// folderAssignments are what a shell's line needs in front for a process to have the ranks' folders.
func (s *supervisor) folderAssignments() (text string) {
	if s.statusFolder != "" {
		text += statuspost.Variable + "=" + shellWord(s.statusFolder) + " "
	}
	if s.flightFolder != "" {
		text += flight.Variable + "=" + shellWord(s.flightFolder) + " "
	}
	return text
}
