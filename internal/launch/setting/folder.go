package setting

import (
	"fmt"
	"path/filepath"
	"strings"
)

// Folder reads the name of a folder that turns a feature on. It returns "" for no text, and for any spelling of off. The path
// is absolute, since a program may change its working folder.
func Folder(text string) (string, error) {
	text = strings.TrimSpace(text)
	on, err := Bool(text)
	switch {
	case text == "" || (err == nil && !on):
		return "", nil
	case err == nil:
		return "", fmt.Errorf("want a folder, and not %q: if that is a folder's name, put ./ before it", text)
	}
	return filepath.Abs(text)
}
